package oci

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// The service's limits on a run's own arguments and variables, in characters.
const maxArguments, maxEnvironment = 4000, 20000

// furtherRun starts a run of the job that oci.job names. A dry run does not look
// the job up, and so shows the request for one that stint did not make.
func (r *rendering) furtherRun(ctx context.Context) (driver.Submission, error) {
	r.checkSettings()
	r.checkTags()
	changeable := strings.Fields("id name labels command env envFiles secrets secretFiles timeout noWorkdir oci aws slurm kubernetes")
	fixed := checks.FieldsBesides(r.req.Spec, "", changeable...)
	fixed = append(fixed, checks.FieldsBesides(r.req.Spec.OCI, "oci.", "job", "compartment", "project", "freeformTags", "definedTags")...)
	r.RefuseIf(len(fixed) > 0, "a further run takes these from its job, so leave them out (--set KEY=null undoes a default): %s", strings.Join(fixed, ", "))
	if err := r.Err(); err != nil {
		return nil, err
	}
	if r.req.DryRun {
		return r.runWithoutAgent()
	}
	definition, err := r.getJob(ctx, r.options.Job)
	if err != nil {
		return nil, err
	}
	if id := definition.FreeformTags[idTag]; id != "" {
		return r.runAgain(ctx, id)
	}
	return r.runWithoutAgent()
}

// runWithoutAgent starts a run of a job that has no agent. The job's own artifact or image does the work.
func (r *rendering) runWithoutAgent() (driver.Submission, error) {
	spec := r.req.Spec
	var words []string
	for _, arg := range spec.Command.Args {
		// How the service splits the text is not documented, so a word is quoted only where ADS would quote it.
		if arg == "" || strings.Trim(strings.ToLower(arg), "abcdefghijklmnopqrstuvwxyz0123456789_@%+=:,./-") != "" {
			arg = shell.Quote(arg)
		}
		words = append(words, arg)
	}
	arguments := cmp.Or(spec.Command.Script, strings.Join(words, " "))
	argumentsLength := utf8.RuneCountInString(arguments)
	r.RefuseIf(argumentsLength > maxArguments, "the arguments have %d characters, and OCI's limit on commandLineArguments is %d", argumentsLength, maxArguments)
	r.checkOwnConfiguration()
	r.RefuseIf(len(r.req.Secrets) > 0 && !r.req.DryRun, "this job runs without stint's agent, so a secret could reach it only in its visible variables: have it read OCI Vault")
	if err := r.Err(); err != nil {
		return nil, err
	}
	run := r.baseRun(spec.ID, &r.options.Job)
	configuration := r.ownConfiguration()
	configuration.CommandLineArguments = optional(arguments)
	run.JobConfigurationOverrideDetails = configuration
	return &submission{rendering: r, runs: []datascience.CreateJobRunDetails{run}}, nil
}

// ownConfiguration has the service set the job's variables and enforce its timeout, where no agent does.
func (r *rendering) ownConfiguration() datascience.DefaultJobConfigurationDetails {
	minutes := int64(math.Ceil(r.req.Spec.Timeout.Std().Minutes()))
	return datascience.DefaultJobConfigurationDetails{EnvironmentVariables: r.req.Spec.Env, MaximumRuntimeInMinutes: optional(minutes)}
}

func (r *rendering) checkOwnConfiguration() {
	spec := &r.req.Spec
	envLength := 0
	for name, value := range spec.Env {
		envLength += utf8.RuneCountInString(name + value)
	}
	r.RefuseIf(envLength > maxEnvironment, "the env has %d characters, and OCI's limit on environmentVariables is %d", envLength, maxEnvironment)
	r.RefuseIf(spec.Timeout.Std() > maxRuntime*time.Minute, "the timeout is %s, and OCI ends a run after 30 days", spec.Timeout)
}

// runAgain starts another run of the stint job id. The run gets a copy of that job's plan, with the requested changes.
func (r *rendering) runAgain(ctx context.Context, id string) (driver.Submission, error) {
	found, err := r.FindOwn(ctx, id)
	if errors.Is(err, job.ErrNotFound) {
		return nil, job.Errorf(job.ErrNotFound, "stint made this job as %s, and %s no longer holds that: submit it anew", id, r.settings.Storage)
	} else if err != nil {
		return nil, err
	}
	first := found.Record
	if first.NoAgent {
		return r.runWithoutAgent()
	}
	asked := r.req.Spec
	spec := first.Spec
	spec.ID = asked.ID
	spec.Labels = asked.Labels
	spec.Timeout = cmp.Or(asked.Timeout, spec.Timeout)
	spec.Name = asked.Name
	spec.Env = merge.Maps(spec.Env, asked.Env)
	if !asked.Command.IsZero() {
		spec.Command = asked.Command
	}
	options := deref(spec.OCI)
	options.FreeformTags = merge.Maps(options.FreeformTags, r.options.FreeformTags)
	options.DefinedTags = merge.Maps(options.DefinedTags, r.options.DefinedTags)
	options.Compartment = r.options.Compartment
	options.Project = r.options.Project
	spec.OCI = &options
	spec.Secrets = asked.Secrets
	spec.SecretFiles = asked.SecretFiles
	req := &driver.Request{Spec: spec, Code: first.Code, RetryOf: id, Secrets: merge.Maps(r.req.Secrets)}
	if len(spec.Slots()) > 1 {
		req.Secrets[plan.KeySecret] = rand.Text()
	}
	again := r.newRendering(req)
	for _, name := range first.Secrets {
		_, given := req.Secrets[name]
		again.RefuseIf(!given, "%s had the secret %s, which is not kept: give it again with --secret, or use `stint retry %[1]s`", id, name)
	}
	if err := again.prepare(); err != nil {
		return nil, err
	}
	return &submission{rendering: again, runs: again.runDetails(&r.options.Job)}, nil
}

// supplies reports that another run of an existing job reuses its command, and its code unless a workdir is given.
// An image's own entrypoint gets no code either.
func supplies(spec *job.Spec) driver.Supplied {
	existing := spec.OCI != nil && spec.OCI.Job != ""
	takesNoCode := existing || usesImageEntrypoint(spec)
	hasPack := spec.OCI != nil && spec.OCI.Conda != ""
	return driver.Supplied{Command: existing, Code: takesNoCode && spec.Workdir == "", Environment: hasPack}
}

func clearOutputs(spec *job.Spec) {
	if spec.OCI != nil {
		spec.OCI.OutputURI = ""
		spec.OCI.OutputDir = ""
	}
}
