package awsbatch

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// trainingJobFields are those of CreateTrainingJob.
const trainingJobFields = `TrainingJobName HyperParameters AlgorithmSpecification RoleArn InputDataConfig OutputDataConfig
	ResourceConfig VpcConfig StoppingCondition Tags EnableNetworkIsolation EnableInterContainerTrafficEncryption
	EnableManagedSpotTraining CheckpointConfig DebugHookConfig DebugRuleConfigurations TensorBoardOutputConfig ExperimentConfig
	ProfilerConfig ProfilerRuleConfigurations Environment RetryStrategy RemoteDebugConfig InfraCheckConfig SessionChainingConfig
	ServerlessJobConfig MlflowConfig ModelPackageConfig`

// renderNative queues a CreateTrainingJob request unchanged, except that its tags move to the Batch job.
func (s *submission) renderNative() error {
	spec := &s.record.Spec
	source := s.req.Spec.Native.Source
	if extra := beyondQueueing(s.req.Spec); len(extra) > 0 {
		return job.Errorf(job.ErrUnsupported, "%s is sent as it is, so %s cannot apply: change the file instead", source, strings.Join(extra, ", "))
	}
	fields, t, err := parseTrainingJob(source, s.req.Spec.Native.Data)
	if err != nil {
		return err
	}
	known := strings.Fields(trainingJobFields)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		// The service may have gained the field, so it is not refused.
		if !slices.Contains(known, name) {
			s.findings.Noticef("%s: stint does not know the field %q%s", source, name, strictyaml.Hint(name, known))
		}
	}
	if t.StoppingCondition.MaxRuntimeInSeconds == 0 {
		s.findings.Noticef("SageMaker stops a job after 24h by default; StoppingCondition.MaxRuntimeInSeconds allows up to 28d")
	}
	s.checkTimeout()
	delete(fields, "Tags")
	spec.Name = cmp.Or(spec.Name, t.TrainingJobName)
	describeTraining(spec, t)
	return s.addRequest(spec.ID, fields, t, spec.Timeout.Std())
}

func parseTrainingJob(source string, text []byte) (map[string]any, *trainingJob, error) {
	root, err := strictyaml.Parse(source, text)
	if err != nil {
		return nil, nil, err
	}
	var fields map[string]any
	if root != nil {
		fields, _ = strictyaml.Plain(root).(map[string]any)
	}
	if fields == nil {
		return nil, nil, job.Errorf(job.ErrInvalid, "%s is not a CreateTrainingJob request", source)
	}
	t, err := decodeTrainingJob(source, fields)
	return fields, t, err
}

func decodeTrainingJob(source string, fields map[string]any) (*trainingJob, error) {
	var t trainingJob
	data, err := json.Marshal(fields)
	if err == nil {
		err = json.Unmarshal(data, &t)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{reflect.String: "a string in quotes", reflect.Bool: "true or false",
			reflect.Slice: "a list", reflect.Map: "an object", reflect.Struct: "an object"}[wrong.Type.Kind()]
		return nil, job.Errorf(job.ErrInvalid, "%s: %s must be %s, and is of the type %s", source, wrongKey(fields, wrong), cmp.Or(want, "a whole number"), wrong.Value)
	} else if err != nil {
		return nil, job.Errorf(job.ErrInvalid, "%s: %w", source, err)
	}
	return &t, nil
}

// wrongKey adds the key that the decoder leaves out of an error in a map of strings.
func wrongKey(fields map[string]any, wrong *json.UnmarshalTypeError) string {
	entries, _ := fields[wrong.Field].(map[string]any)
	if wrong.Field != "HyperParameters" && wrong.Field != "Environment" {
		return wrong.Field
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if _, isString := entries[key].(string); !isString && entries[key] != nil {
			return wrong.Field + "." + key
		}
	}
	return wrong.Field
}

// describeTraining copies into a spec what is needed to find a training job's nodes and files.
func describeTraining(spec *job.Spec, t *trainingJob) {
	nodes := t.ResourceConfig.nodes()
	spec.Nodes = job.Nodes{Min: nodes, Max: nodes}
	spec.AWS = &job.AWS{QuotaShare: optionsOf(spec).QuotaShare, ModelOutput: t.OutputDataConfig.S3OutputPath}
	if t.CheckpointConfig != nil {
		spec.AWS.Checkpoints = t.CheckpointConfig.S3Uri
	}
}

// beyondQueueing names the fields set in a spec that cannot apply to a request that the user wrote.
func beyondQueueing(spec job.Spec) []string {
	extra := checks.FieldsBesides(spec, "", strings.Fields("id name labels queue priority share timeout retries aws kubernetes slurm oci")...)
	return append(extra, checks.FieldsBesides(spec.AWS, "aws.", "quotaShare", "preemptionRetries", "attempts", "retryRules", "tags")...)
}
