package oci

import (
	"cmp"
	_ "embed"
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/lifecycle"
	ocistore "github.com/stintml/stint/internal/storage/oci"
)

// launcher is the artifact of a job with no image, and the entrypoint of one with.
//
//go:embed launch.sh
var launcher string

const launcherName = "stint-launch.sh"

// The tags by which stint knows its jobs and runs.
const (
	idTag = "stint-id"
	// storageTag tells this target's jobs from those of a colleague with another bucket.
	storageTag = "stint-storage"
)

func (d *cloudDriver) storageTagValue() string {
	uri := d.bucket.URI("")
	return strings.ToValidUTF8(uri[:min(len(uri), 256)], "")
}

func (r *rendering) tags(id string) map[string]string {
	return merge.Maps(map[string]string{idTag: id, storageTag: r.storageTagValue()}, r.options.FreeformTags)
}

func (r *rendering) definedTags() map[string]map[string]any {
	if len(r.options.DefinedTags) == 0 {
		return nil
	}
	tags := map[string]map[string]any{}
	for namespace, values := range r.options.DefinedTags {
		tags[namespace] = map[string]any{}
		for key, value := range values {
			tags[namespace][key] = value
		}
	}
	return tags
}

func (r *rendering) multiNode() bool { return len(r.groups) > 1 || r.groups[0].count > 1 }

func (r *rendering) jobDetails() *datascience.CreateJobDetails {
	o := r.options
	g := r.groups[0]
	details := &datascience.CreateJobDetails{
		ProjectId: &o.Project, CompartmentId: &o.Compartment, DisplayName: &r.req.Spec.Name,
		FreeformTags: r.tags(r.req.Spec.ID), DefinedTags: r.definedTags(),
		JobStorageMountConfigurationDetailsList: r.mounts.details(),
	}
	if o.LogGroup != "" {
		details.JobLogConfigurationDetails = &datascience.JobLogConfigurationDetails{
			EnableLogging: new(true), EnableAutoLogCreation: new(o.Log == ""), LogGroupId: &o.LogGroup, LogId: optional(o.Log),
		}
	}
	if r.multiNode() {
		details.JobNodeConfigurationDetails = r.nodeConfiguration(r.runEnv())
		return details
	}
	details.JobConfigurationDetails = r.configuration(g, nil)
	details.JobEnvironmentConfigurationDetails = r.container(g)
	if o.Subnet != "" {
		details.JobInfrastructureConfigurationDetails = datascience.StandaloneJobInfrastructureConfigurationDetails{
			ShapeName: &g.shape, BlockStorageSizeInGBs: &g.disk, JobShapeConfigDetails: g.config(), SubnetId: &o.Subnet,
		}
	} else {
		details.JobInfrastructureConfigurationDetails = datascience.ManagedEgressStandaloneJobInfrastructureConfigurationDetails{
			ShapeName: &g.shape, BlockStorageSizeInGBs: &g.disk, JobShapeConfigDetails: g.config(),
		}
	}
	return details
}

// runEnv is what tells the launcher which job it runs.
func (r *rendering) runEnv() map[string]string {
	return map[string]string{"STINT_OCI_PLAN": lifecycle.PlanFile(r.req.Spec.ID)}
}

// configuration holds only what the service and the launcher read. The job's own arguments and env are in the plan.
func (r *rendering) configuration(g nodeGroup, runEnv map[string]string) datascience.DefaultJobConfigurationDetails {
	if r.plan == nil {
		return r.ownConfiguration()
	}
	env := merge.Maps(map[string]string{"STINT_OCI_AGENT": g.agent}, runEnv)
	if g.role != "" {
		env["STINT_OCI_ROLE"] = g.role
	}
	if pack, err := ocistore.ParseLocation("", r.options.Conda); err == nil {
		env["CONDA_ENV_TYPE"] = "published"
		env["CONDA_ENV_REGION"] = r.options.CondaRegion
		env["CONDA_ENV_NAMESPACE"] = pack.Namespace
		env["CONDA_ENV_BUCKET"] = pack.Bucket
		env["CONDA_ENV_OBJECT_NAME"] = pack.Prefix
	} else if r.options.Conda != "" {
		env["CONDA_ENV_TYPE"] = "service"
		env["CONDA_ENV_SLUG"] = r.options.Conda
	}
	return datascience.DefaultJobConfigurationDetails{EnvironmentVariables: env, MaximumRuntimeInMinutes: optional(backstop(&r.req.Spec))}
}

func (r *rendering) container(g nodeGroup) datascience.JobEnvironmentConfigurationDetails {
	if g.image == "" {
		return nil
	}
	container := datascience.OcirContainerJobEnvironmentConfigurationDetails{Image: &g.image, Entrypoint: []string{"/bin/sh", "-c"}, Cmd: []string{launcher}}
	if r.plan == nil {
		container.Entrypoint = nil
		container.Cmd = r.req.Spec.Command.Args
	}
	if g.image == r.req.Spec.Image {
		container.ImageDigest = optional(r.options.ImageDigest)
		container.ImageSignatureId = optional(r.options.ImageSignature)
	}
	return container
}

func (r *rendering) nodeConfiguration(runEnv map[string]string) datascience.JobNodeConfigurationDetails {
	nodes := datascience.MultiNodeJobNodeConfigurationDetails{
		StartupOrder:            datascience.MultiNodeJobNodeConfigurationDetailsStartupOrderParallel,
		MaximumRuntimeInMinutes: r.configuration(r.groups[0], nil).MaximumRuntimeInMinutes,
		JobNetworkConfiguration: datascience.JobDefaultNetworkConfiguration{},
	}
	if r.options.Subnet != "" {
		nodes.JobNetworkConfiguration = datascience.JobCustomNetworkConfiguration{SubnetId: &r.options.Subnet}
	}
	for _, g := range r.groups {
		nodes.JobNodeGroupConfigurationDetailsList = append(nodes.JobNodeGroupConfigurationDetailsList, datascience.JobNodeGroupConfigurationDetails{
			Name: new(cmp.Or(g.role, "nodes")), Replicas: &g.count, MinimumSuccessReplicas: &g.count,
			JobConfigurationDetails: r.configuration(g, runEnv), JobEnvironmentConfigurationDetails: r.container(g),
			JobInfrastructureConfigurationDetails: datascience.MultiNodeJobInfrastructureConfigurationDetails{
				ShapeName: &g.shape, BlockStorageSizeInGBs: &g.disk, JobShapeConfigDetails: g.config(),
			},
		})
	}
	return nodes
}

func (r *rendering) baseRun(id string, jobID *string) datascience.CreateJobRunDetails {
	return datascience.CreateJobRunDetails{
		ProjectId: &r.options.Project, CompartmentId: &r.options.Compartment, JobId: jobID, DisplayName: &r.req.Spec.Name,
		FreeformTags: r.tags(id), DefinedTags: r.definedTags(),
	}
}

// runDetails returns a run for each of [lifecycle.RunIDs]. jobID is nil if the job is yet to be made.
func (r *rendering) runDetails(jobID *string) (runs []datascience.CreateJobRunDetails) {
	for trial, id := range lifecycle.RunIDs(&r.req.Spec) {
		run := r.baseRun(id, jobID)
		env := r.runEnv()
		if r.req.Spec.Sweep != nil {
			env["STINT_OCI_TRIAL"] = strconv.Itoa(trial)
		}
		if !r.multiNode() {
			run.JobConfigurationOverrideDetails = r.configuration(r.groups[0], env)
		} else if jobID != nil || r.req.Spec.Sweep != nil {
			run.JobNodeConfigurationOverrideDetails = r.nodeConfiguration(env)
		}
		runs = append(runs, run)
	}
	return runs
}
