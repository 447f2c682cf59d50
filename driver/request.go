package driver

import (
	"context"
	"io"

	"github.com/stintml/stint/job"
)

// Request is a job that is ready to be rendered.
type Request struct {
	// Spec is valid and within the driver's capabilities. Its ID and Name are
	// set, Workdir and local input sources are absolute, env files are merged
	// into Env, and After and Resume hold whole IDs. It holds no secret value, and
	// a driver keeps it so that Get can return it.
	Spec job.Spec
	// Code says where the job came from. A driver keeps it too.
	Code job.Code
	// Bundles holds the content that Code names by digest.
	Bundles []Bundle
	// RetryOf is the ID of the job whose bundles this one uses again. They
	// are on the target already and have no Pack.
	RetryOf string
	// Links maps paths in the working directory to the local files that are linked
	// there: inputs, .venv and the like. It is set only with [SameMachine].
	Links map[string]string
	// Environ is the submitter's environment. It is set only with [SameMachine],
	// and handled as the secrets are.
	Environ []string
	// Secrets must reach the agent and nothing else, and be erased when the job ends.
	Secrets map[string]string
	// Attached reports that the submitter will wait and pull the results.
	Attached bool
	// DryRun reports that Submit will not be called.
	DryRun bool
}

// Bundle is a folder or file, packed on demand.
type Bundle struct {
	// Digest identifies the content, so a target that has it needs no upload.
	Digest string
	// Size is the size before packing.
	Size int64
	// Pack writes the archive that the agent unpacks. It may be called more
	// than once. If it fails, what it wrote must not be kept.
	Pack func(ctx context.Context, w io.Writer) error
}

// Submission is a rendered request. What Preview shows is what Submit sends.
type Submission interface {
	// Preview returns the dry run, with secret values hidden.
	Preview() Preview
	// Submit creates the job once, whatever replies are lost, and returns when
	// the backend has recorded it. An ID in use gives [job.ErrExists]. After a
	// failure nothing of the job is left.
	Submit(ctx context.Context) (*job.Status, error)
}

// Preview is a dry run.
type Preview struct {
	// Value is the request as data, for JSON and YAML output.
	Value any
	// Text is the request in the backend's own form, such as a batch script.
	// When it is empty, Value is shown as YAML.
	Text string
}
