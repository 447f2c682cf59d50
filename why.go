package stint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/client/diagnose"
	"github.com/stintml/stint/internal/snapshot"
	"github.com/stintml/stint/job"
)

// Explanation is why a job waits, or why it failed.
type Explanation struct {
	// ID is the job's or, for a sweep that failed, that of its first failed trial.
	ID       string     `json:"id"`
	State    job.State  `json:"state"`
	Reason   job.Reason `json:"reason"`
	Message  string     `json:"message"`
	ExitCode *int       `json:"exitCode"`
	// Causes has the most useful first. There are none when all is well.
	Causes []job.Cause `json:"causes"`
	// FirstFailure is the replica that failed first, and LastLines the end of its log.
	FirstFailure *job.Replica `json:"firstFailure,omitempty"`
	LastLines    []string     `json:"lastLines,omitempty"`
	// Stopped names the replicas that stint stopped because of it.
	Stopped []string `json:"stopped,omitempty"`
}

// Why explains the job's state and what to do about it.
func (j *Job) Why(ctx context.Context) (*Explanation, error) {
	status, err := j.BriefStatus(ctx)
	if err != nil {
		return nil, err
	}
	e := &Explanation{ID: status.ID, State: status.State, Reason: status.Reason, Message: status.Message, ExitCode: status.ExitCode}
	if status.Unconfirmed != nil {
		e.Causes = []job.Cause{*status.Unconfirmed}
		e.Causes[0].Message = "its state is not confirmed: " + e.Causes[0].Message
		return e, nil
	}
	state := status.State
	if status.Reason == job.ReasonNodeLost {
		state = job.Queued // it waits for the node, or for another
	}
	switch state {
	case job.Queued, job.Held, job.Starting:
		if inspector, ok := j.driver.(driver.Inspector); ok {
			e.Causes, err = inspector.Explain(ctx, j.ID())
		}
		e.Causes = withFault(e.Causes, status)
	case job.Running:
		e.Causes = append(j.lostNodes(ctx), j.idleGPUs(ctx, status)...)
	case job.Failed:
		trials, err := j.Trials(ctx)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(trials, func(t *Job) bool { return t.seen.State == job.Failed }); i >= 0 {
			return trials[i].Why(ctx)
		}
		j.explainFailure(ctx, status, e)
	}
	if e.Causes == nil {
		e.Causes = []job.Cause{}
	}
	return e, err
}

func (j *Job) explainFailure(ctx context.Context, status *job.Status, e *Explanation) {
	first := ""
	if n := len(status.Attempts); n > 0 {
		first = status.Attempts[n-1].FirstFailure
	}
	for _, r := range status.Replicas {
		failedByItself := r.State == job.Failed && r.Reason != job.ReasonStopped
		switch {
		case r.Name == first, first == "" && e.FirstFailure == nil && failedByItself:
			e.FirstFailure = &r
		case r.Reason == job.ReasonStopped:
			e.Stopped = append(e.Stopped, r.Name)
		}
	}
	// A script's one replica stands for all its nodes.
	if spec := status.Spec; e.FirstFailure != nil && spec != nil && spec.Sbatch != nil && spec.Nodes.Min > 1 {
		e.FirstFailure.Node = ""
	}
	var lines []string
	if e.FirstFailure != nil {
		lines = logSource{job: j, attempt: latestAttempt(status), replica: e.FirstFailure.Name}.lastLines(ctx)
	}
	evidence := diagnose.Evidence{Status: status, Lines: lines}
	// An sbatch script brings its own environment, and on Slurm runs outside any image.
	evidence.NoImages = !j.driver.Capabilities().Has(driver.Image) || status.Spec != nil && status.Spec.Sbatch != nil
	if code := status.Code; code != nil && code.Digest != "" && code.Folder != "" {
		evidence.LeftOut = func(name string) (string, bool) {
			if _, err := os.Lstat(filepath.Join(code.Folder, name)); err != nil || reachedJob(status, name) {
				return "", false
			}
			return snapshot.IgnoredBy(code.Folder, name)
		}
		evidence.Find = func(pattern string) []string {
			found, _ := fs.Glob(os.DirFS(code.Folder), pattern) // a malformed pattern matches nothing
			return found
		}
	}
	e.Causes = []job.Cause{diagnose.Failure(evidence)}
	const shown = 15
	e.LastLines = diagnose.OwnLines(lines)
	e.LastLines = e.LastLines[max(len(e.LastLines)-shown, 0):]
}

// reachedJob reports whether a path that the snapshot left out was given to the job another way.
func reachedJob(status *job.Status, name string) bool {
	given := slices.Clone(status.Code.Linked)
	if status.Spec != nil {
		for _, in := range status.Spec.Inputs {
			given = append(given, in.Destination())
		}
	}
	return slices.ContainsFunc(given, func(path string) bool { return within(name, path) || within(path, name) })
}

// lastLines returns the end of the log as a terminal would show it. A log that cannot be read has none.
func (s logSource) lastLines(ctx context.Context) []string {
	const window, longestLine = 64 << 10, 1000
	var tail []byte
	for chunk, err := range s.read(ctx, -window, false) {
		if err != nil {
			break
		}
		tail = append(tail, chunk.Data...)
		if len(tail) > 2*window {
			tail = slices.Clone(tail[len(tail)-window:])
		}
	}
	var lines []string
	for line := range bytes.Lines(tail) {
		line = bytes.TrimRight(line, "\r\n")
		line = line[bytes.LastIndexByte(line, '\r')+1:]
		lines = append(lines, strings.ToValidUTF8(string(line[:min(len(line), longestLine)]), "\uFFFD"))
	}
	return lines
}

// idleGPUs points out replicas whose GPUs have recently been idle.
func (j *Job) idleGPUs(ctx context.Context, status *job.Status) []job.Cause {
	if status.GPUs == 0 || status.Sweep != nil {
		return nil
	}
	telemetry, err := j.Telemetry(ctx)
	if err != nil {
		if !errors.Is(err, job.ErrUnsupported) {
			j.notifyf("cannot tell how busy the GPUs are: %v", err)
		}
		return nil
	}
	var causes []job.Cause
	for _, t := range telemetry {
		if ids, since := diagnose.IdleGPUs(t.Usage); len(ids) > 0 {
			causes = append(causes, job.Cause{
				Reason:  "IdleGPUs",
				Message: fmt.Sprintf("%s has left GPU %s idle for %s", t.Replica, strings.Join(ids, ", "), since.Round(time.Second)),
				Fix:     "check that the model is on the device and that the data loader keeps up, or ask for fewer --gpus",
			})
		}
	}
	return causes
}

// lostNodes returns what the backend knows of nodes that do not answer under a job that still counts as running.
func (j *Job) lostNodes(ctx context.Context) []job.Cause {
	inspector, ok := j.driver.(driver.Inspector)
	if !ok {
		return nil
	}
	causes, _ := inspector.Explain(ctx, j.ID()) // the job's state stands without them
	return slices.DeleteFunc(causes, func(cause job.Cause) bool { return cause.Reason != job.ReasonNodeLost })
}
