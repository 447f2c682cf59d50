package agent

import (
	"path"
	"strings"

	"github.com/stintml/stint/internal/protocol/placeholder"
	"github.com/stintml/stint/job"
)

// expand fills in the placeholders of spec for this job or trial.
func expand(spec *job.Spec, jobID, checkpointDir string, params map[string]string) {
	// Trials must not write over each other's results.
	if spec.Sweep != nil && spec.Output != "" && !strings.Contains(spec.Output, "{{job_id}}") {
		spec.Output = joinURI(spec.Output, "{{job_id}}")
	}
	placeholder.Expand(spec, jobID, checkpointDir, params)
}

// joinURI is [path.Join] for a base that may be a URI.
func joinURI(base string, elements ...string) string {
	return strings.TrimSuffix(base, "/") + "/" + path.Join(elements...)
}
