package drivertest

import (
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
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

func telemetry(f *fixture) {
	j := f.submit(job.Spec{Command: job.Script("echo loss=0.9; echo loss=0.3; echo ready; exec sleep 600")})
	f.awaitOutput(j, "ready")
	// An agent saves its measurements only from time to time.
	var replicas []job.Telemetry
	f.check(backoff.Poll(f.ctx, 200*time.Millisecond, 2*time.Second, func() (done bool, err error) {
		replicas, err = j.Telemetry(f.ctx)
		return len(replicas) > 0 && len(replicas[0].Curves["loss"]) > 1, err
	}))
	if len(replicas) != 1 || replicas[0].Replica != "main-0" {
		f.Errorf("the telemetry is %+v, want that of main-0", replicas)
	}
	if loss := replicas[0].Curves["loss"]; len(loss) != 2 || loss[0].Value != 0.9 || loss[1].Value != 0.3 {
		f.Errorf("the curve is %+v, want 0.9 and then 0.3", loss)
	}
}

// inventory checks what the target says of itself. What it finds depends on the target, so only the form is checked.
func inventory(f *fixture) {
	checks, err := f.client.Doctor(f.ctx)
	f.check(err)
	for _, check := range checks {
		known := slices.Contains([]job.CheckLevel{job.CheckOK, job.CheckWarning, job.CheckFailed}, check.Level)
		if !known || check.Name == "" || check.Message == "" {
			f.Errorf("the check %+v lacks a level, a name or a message", check)
		}
	}
	queues, err := f.client.Queues(f.ctx)
	if f.has(driver.Queue) {
		f.check(err)
	} else {
		f.wantError(err, job.ErrUnsupported, "listing queues")
	}
	if slices.ContainsFunc(queues, func(q job.Queue) bool { return q.Name == "" }) {
		f.Errorf("a queue has no name: %+v", queues)
	}
	nodes, err := f.client.Nodes(f.ctx)
	if err != nil {
		f.wantError(err, job.ErrUnsupported, "listing nodes")
	}
	if slices.ContainsFunc(nodes, func(n job.Node) bool { return n.Name == "" }) {
		f.Errorf("a node has no name: %+v", nodes)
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
