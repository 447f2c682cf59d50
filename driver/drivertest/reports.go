package drivertest

import (
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// curvesAndWarnings checks that what the agent found out reaches the job's status.
func curvesAndWarnings(f *fixture) {
	j := f.submit(job.Spec{
		Command: job.Script("echo loss=0.9; echo loss=0.3; echo loss=0.7"),
		Env:     map[string]string{"MLFLOW_TRACKING_URI": "http://127.0.0.1:1"},
		Model:   &job.Model{Name: "never", Path: "absent"},
	})
	status := f.wantEnd(j, job.Succeeded, 0)
	if status.Metrics["loss"] != 0.7 || status.MetricRanges["loss"] != (job.Range{Min: 0.3, Max: 0.9}) {
		f.Errorf("the last values are %v, and the ranges %v", status.Metrics, status.MetricRanges)
	}
	if !strings.Contains(strings.Join(status.Warnings, "\n"), "the model was not registered") {
		f.Errorf("the warnings are %q", status.Warnings)
	}
}

func unreachableOutput(f *fixture) {
	capabilities, err := f.client.Capabilities()
	f.check(err)
	for _, scheme := range []string{"pvc", "s3", "oci", "gs", "https"} {
		if !slices.Contains(capabilities.OutputSchemes, scheme) {
			_, err := f.trySubmit(job.Spec{Command: job.Args("true"), Output: scheme + "://place/out"})
			f.wantError(err, job.ErrUnsupported, "submitting a job whose output is "+scheme+"://")
		}
	}
}
