package awsbatch

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

const patchField = "aws.requestPatch"

// requestFields maps parts of CreateTrainingJob to their fields. A path leaves out the lists on its way.
var requestFields = map[string]string{
	"": trainingJobFields,
	"AlgorithmSpecification": `TrainingImage AlgorithmName TrainingInputMode MetricDefinitions EnableSageMakerMetricsTimeSeries
		ContainerEntrypoint ContainerArguments TrainingImageConfig`,
	"AlgorithmSpecification.TrainingImageConfig": "TrainingRepositoryAccessMode TrainingRepositoryAuthConfig",
	"InputDataConfig":                                 "ChannelName DataSource ContentType CompressionType RecordWrapperType InputMode ShuffleConfig",
	"InputDataConfig.DataSource":                      "S3DataSource FileSystemDataSource DatasetSource",
	"InputDataConfig.DataSource.FileSystemDataSource": "FileSystemId FileSystemAccessMode FileSystemType DirectoryPath",
	"OutputDataConfig":                                "KmsKeyId S3OutputPath CompressionType",
	"ResourceConfig": `InstanceType InstanceCount VolumeSizeInGB VolumeKmsKeyId KeepAlivePeriodInSeconds InstanceGroups
		TrainingPlanArn InstancePlacementConfig InstancePreferences`,
	"StoppingCondition": "MaxRuntimeInSeconds MaxWaitTimeInSeconds MaxPendingTimeInSeconds",
	"VpcConfig":         "Subnets SecurityGroupIds",
}

// checkFieldNames refuses a field that looks mistyped. SageMaker may have gained any other, so that gets only a notice.
func (p *findings) checkFieldNames(path string, value any) {
	known := strings.Fields(requestFields[path])
	if len(known) == 0 {
		return
	}
	if items, ok := value.([]any); ok {
		for _, item := range items {
			p.checkFieldNames(path, item)
		}
	}
	fields, _ := value.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		inner := strings.TrimPrefix(path+"."+name, ".")
		if slices.Contains(known, name) {
			p.checkFieldNames(inner, fields[name])
		} else if meant := strictyaml.Suggest(name, known); meant != "" {
			p.RefuseIf(true, "%s: there is no field %s (did you mean %q?)", patchField, inner, meant)
		} else {
			p.Noticef("%s: stint does not know the field %s", patchField, inner)
		}
	}
}

// patchRequest returns the patched request, both whole and as far as stint understands it.
func (s *submission) patchRequest(t *trainingJob) (map[string]any, *trainingJob, error) {
	original, err := plainFields(t)
	if err != nil {
		return nil, nil, err
	}
	patch, err := plainFields(s.options.RequestPatch)
	if err != nil {
		return nil, nil, err
	}
	fields := mergeFields(original, patch)
	patched, err := decodeTrainingJob(patchField, fields)
	if err != nil {
		return nil, nil, err
	}
	s.findings.checkFieldNames("", patch)
	s.findings.checkKept(t, patched)
	return fields, patched, nil
}

// checkKept refuses changes to what the agent, or a later command, relies on.
func (p *findings) checkKept(before, after *trainingJob) {
	keep := func(field string, before, after any, instead string) {
		p.RefuseIf(!reflect.DeepEqual(before, after), "%s cannot change %s: %s", patchField, field, instead)
	}
	old := &before.AlgorithmSpecification
	patched := &after.AlgorithmSpecification
	keep("TrainingImage", old.TrainingImage, patched.TrainingImage, "use --image")
	keep("AlgorithmName", old.AlgorithmName, patched.AlgorithmName, "submit a CreateTrainingJob file to run a built-in algorithm")
	keep("TrainingInputMode", old.TrainingInputMode, patched.TrainingInputMode, "set the mode of each channel")
	keep("ContainerEntrypoint", old.ContainerEntrypoint, patched.ContainerEntrypoint, "set the job's command")
	keep("ContainerArguments", old.ContainerArguments, patched.ContainerArguments, "set the job's command")
	keep("InstanceCount", before.ResourceConfig.InstanceCount, after.ResourceConfig.InstanceCount, "use --nodes")
	keep("InstanceGroups", before.ResourceConfig.InstanceGroups, after.ResourceConfig.InstanceGroups, "all of a job's nodes have one type")
	keep("CheckpointConfig", before.CheckpointConfig, after.CheckpointConfig, "use aws.checkpoints")
	keep("S3OutputPath", before.OutputDataConfig.S3OutputPath, after.OutputDataConfig.S3OutputPath, "use aws.modelOutput")
	keep("EnableManagedSpotTraining", before.EnableManagedSpotTraining, after.EnableManagedSpotTraining, "use aws.spot")
	keep("EnableNetworkIsolation", before.EnableNetworkIsolation, after.EnableNetworkIsolation, "the agent must reach S3, so use aws.subnets to restrict the network")
	keep("the channels whose names start with "+ownChannel, before.ownChannels(), after.ownChannels(), "they bring the agent and the code")
	p.RefuseIf(after.StoppingCondition.MaxRuntimeInSeconds == 0,
		"%s cannot remove StoppingCondition.MaxRuntimeInSeconds: SageMaker would stop the job after 24h, so use --timeout", patchField)
	p.RefuseIf(after.ResourceConfig.InstanceType == "" && len(after.ResourceConfig.InstancePreferences) == 0,
		"%s cannot remove InstanceType, unless it sets InstancePreferences", patchField)
	for _, choice := range after.ResourceConfig.InstancePreferences {
		fits := choice.InstanceCount == 0 || choice.InstanceCount == before.ResourceConfig.InstanceCount
		fits = fits && architecture(choice.InstanceType) == architecture(before.ResourceConfig.InstanceType)
		p.RefuseIf(!fits, "%s: each of InstancePreferences must have the job's number of nodes and the processor of %s", patchField, before.ResourceConfig.InstanceType)
	}
}

func (t *trainingJob) ownChannels() []channel {
	return slices.DeleteFunc(slices.Clone(t.InputDataConfig), func(c channel) bool { return !strings.HasPrefix(c.ChannelName, ownChannel) })
}

// plainFields returns a value as JSON has it, so that a patch from the SDK may hold any Go types.
func plainFields(value any) (fields map[string]any, err error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, job.Errorf(job.ErrInvalid, "%s: %w", patchField, err)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&fields)
	return fields, err
}

// mergeFields applies a JSON merge patch (RFC 7396), except that channels are merged by name. It changes neither argument.
func mergeFields(base, patch map[string]any) map[string]any {
	merged := map[string]any{}
	maps.Copy(merged, base)
	for name, value := range patch {
		fields, isObject := value.(map[string]any)
		items, isList := value.([]any)
		switch {
		case value == nil:
			delete(merged, name)
		case isObject:
			old, _ := base[name].(map[string]any)
			merged[name] = mergeFields(old, fields)
		case isList && name == "InputDataConfig":
			old, _ := base[name].([]any)
			merged[name] = mergeChannels(old, items)
		default:
			merged[name] = value
		}
	}
	return merged
}

func mergeChannels(base, patch []any) []any {
	nameOf := func(item any) string {
		fields, _ := item.(map[string]any)
		name, _ := fields["ChannelName"].(string)
		return name
	}
	merged := slices.Clone(base)
	for _, item := range patch {
		name := nameOf(item)
		i := slices.IndexFunc(merged, func(other any) bool { return nameOf(other) == name })
		if name == "" || i < 0 {
			merged = append(merged, item)
		} else {
			merged[i] = mergeFields(merged[i].(map[string]any), item.(map[string]any))
		}
	}
	return merged
}
