// Package drivertest is the conformance suite that every backend passes.
//
// It drives a target through the Client with jobs that need only `sh` and its basic
// tools, and so calls every method of the driver contract. If a case needs a feature
// that the driver does not declare, it checks that the request is refused.
package drivertest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// Harness connects the suite to a target.
type Harness struct {
	// NewClient returns a Client for the target. Every call must reach the same
	// jobs, as a second process of the same user would. The target's defaults give
	// the jobs whatever they need there, such as an image. The suite closes the Client.
	NewClient func(t *testing.T) *stint.Client
	// NoAgent says that the driver runs jobs without stint-agent, as one outside this module must.
	// The cases that check the agent's work, such as snapshots, results and limits, are then left out.
	NoAgent bool
	// Timeout bounds each case. The default is five minutes.
	Timeout time.Duration
	// Parallel is how many cases run at once, whatever -parallel allows beyond. The default is 4.
	Parallel int
	// Skip maps the name of a case to the reason why this target cannot run it.
	Skip map[string]string
	// Records, when set, returns all that the backend stores about a job and shows
	// to others, such as its objects or its batch script. It must hold no secret.
	Records func(t *testing.T, id string) string
}

// basicCases apply to every driver.
var basicCases = map[string]func(*fixture){
	"SubmitToDelete": submitToDelete,
	"DryRun":         dryRun,
	"Hold":           hold,
	"Priority":       priority,
	"Scale":          scale,
	"Attach":         attach,
	"Inventory":      inventory,
	"Prune":          prune,
}

// agentCases apply to a driver that runs stint-agent.
var agentCases = map[string]func(*fixture){
	"ArgumentsAndEnvironment": argumentsAndEnvironment,
	"ExitCodes":               exitCodes,
	"MissingCommand":          missingCommand,
	"LogBytes":                logBytes,
	"LogsAsTheyCome":          logsAsTheyCome,
	"Secrets":                 secrets,
	"Snapshot":                snapshotAsSubmitted,
	"SnapshotTimes":           timesAsSubmitted,
	"SnapshotEdits":           editsReachTheJob,
	"SnapshotSecrets":         secretsStayOutOfTheSnapshot,
	"SnapshotCommit":          commitAsSubmitted,
	"ResultsOfAFailure":       resultsOfAFailure,
	"PullWhileRunning":        pullWhileRunning,
	"UnreadableFiles":         unreadableFiles,
	"LastingFolder":           lastingFolder,
	"FreshAttempts":           freshAttempts,
	"CheckpointsAreWork":      checkpointsAreWork,
	"QuietChanges":            quietChanges,
	"ResumeFromResults":       resumeFromResults,
	"ReplicasResumeAlike":     replicasResumeAlike,
	"NoResults":               noResults,
	"Keep":                    keep,
	"TimeLimit":               timeLimit,
	"UntilDone":               untilDone,
	"Cancel":                  cancel,
	"CancelOfAPipeline":       cancelOfAPipeline,
	"LeftRunning":             leftRunning,
	"LimitsOfTheSetup":        limitsOfTheSetup,
	"NamesAndLookup":          namesAndLookup,
	"RepeatedID":              repeatedID,
	"Exec":                    execInside,
	"Dial":                    dial,
	"Telemetry":               telemetry,
	"RecordOfWhatRan":         recordOfWhatRan,
	"ToolFilesAreNoResults":   toolFilesAreNoResults,
	"SeveralNodes":            severalNodes,
	"FirstFailure":            firstFailure,
	"Retries":                 retries,
	"ResumeAndRetry":          resumeAndRetry,
	"Sweep":                   sweep,
	"CurvesAndWarnings":       curvesAndWarnings,
	"UnreachableOutput":       unreachableOutput,
	"CachedEnvironment":       cachedEnvironment,
	"After":                   after,
	"SbatchScript":            sbatchScript,
}

// Run runs the suite.
func Run(t *testing.T, h Harness) {
	h.Timeout = cmp.Or(h.Timeout, 5*time.Minute)
	cases := maps.Clone(basicCases)
	if !h.NoAgent {
		maps.Copy(cases, agentCases)
	}
	for name := range h.Skip {
		if cases[name] == nil {
			t.Errorf("Skip names %q, which is not a case", name)
		}
	}
	// Cases mostly wait, so they run side by side even on few cores.
	slots := make(chan struct{}, cmp.Or(h.Parallel, 4))
	var running sync.WaitGroup
	for name, run := range cases {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(name, func(t *testing.T) {
				if reason, ok := h.Skip[name]; ok {
					t.Skip(reason)
				}
				run(newFixture(t, h))
			})
		})
	}
	running.Wait()
}

// fixture is one case's Client and project folder.
type fixture struct {
	*testing.T
	ctx     context.Context
	harness Harness
	client  *stint.Client
	folder  string
	environ []string
}

func newFixture(t *testing.T, h Harness) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), h.Timeout)
	t.Cleanup(cancel)
	f := &fixture{T: t, ctx: ctx, harness: h, folder: t.TempDir(), environ: os.Environ()}
	f.client = f.newClient()
	f.write("README", "a project\n", 0o644)
	return f
}

func (f *fixture) newClient() *stint.Client {
	client := f.harness.NewClient(f.T)
	f.Cleanup(func() {
		if err := client.Close(); err != nil {
			f.Errorf("closing the Client: %v", err)
		}
	})
	return client
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) wantError(err, kind error, doing string) {
	f.Helper()
	if !errors.Is(err, kind) {
		f.Errorf("%s: got %v, want an error of the kind %q", doing, err, kind)
	}
}

func (f *fixture) has(feature driver.Feature) bool {
	f.Helper()
	capabilities, err := f.client.Capabilities()
	f.check(err)
	return capabilities.Has(feature)
}

// supports reports whether the target has the feature. If not, it checks that spec, which needs it, is refused.
func (f *fixture) supports(feature driver.Feature, spec job.Spec) bool {
	f.Helper()
	if f.has(feature) {
		return true
	}
	_, err := f.trySubmit(spec)
	f.wantError(err, job.ErrUnsupported, "submitting a job that needs "+string(feature))
	return false
}

func (f *fixture) write(name, content string, mode fs.FileMode) {
	f.Helper()
	path := filepath.Join(f.folder, name)
	f.check(os.MkdirAll(filepath.Dir(path), 0o755))
	f.check(os.WriteFile(path, []byte(content), mode))
}

func (f *fixture) trySubmit(spec job.Spec) (*stint.Job, error) {
	spec.Workdir = f.folder
	j, err := f.client.Submit(f.ctx, spec, stint.SubmitOptions{Attached: true, Environ: f.environ})
	if err == nil {
		f.deleteAtEnd(j)
	}
	return j, err
}

func (f *fixture) deleteAtEnd(j *stint.Job) {
	f.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), f.harness.Timeout)
		defer cancel()
		if err := j.Delete(ctx); err != nil && !errors.Is(err, job.ErrNotFound) {
			f.Errorf("deleting %s: %v", j.ID(), err)
		}
	})
}

func (f *fixture) submit(spec job.Spec) *stint.Job {
	f.Helper()
	j, err := f.trySubmit(spec)
	f.check(err)
	return j
}

// run submits a job and waits for it to succeed.
func (f *fixture) run(spec job.Spec) *stint.Job {
	f.Helper()
	j := f.submit(spec)
	f.wantEnd(j, job.Succeeded, 0)
	return j
}

// retry runs an ended job again.
func (f *fixture) retry(j *stint.Job, resume bool) *stint.Job {
	f.Helper()
	again, err := j.Retry(f.ctx, stint.RetryOptions{Attached: true, Resume: resume})
	f.check(err)
	f.deleteAtEnd(again)
	return again
}

// wantEnd waits for the job and checks how it ended, as `stint run` would exit.
func (f *fixture) wantEnd(j *stint.Job, state job.State, exitStatus int) *job.Status {
	f.Helper()
	status, err := j.Wait(f.ctx)
	f.check(err)
	if status.State != state || status.ExitStatus() != exitStatus {
		var log bytes.Buffer
		err := j.Logs(f.ctx, &log, stint.LogOptions{Tail: new(20)})
		f.Fatalf("%s is %s with exit status %d (%s: %s), want %s with %d\nits log (%v):\n%.4000s",
			j.ID(), status.State, status.ExitStatus(), status.Reason, status.Message, state, exitStatus, err, log.String())
	}
	return status
}

func (f *fixture) status(j *stint.Job) *job.Status {
	f.Helper()
	status, err := j.Status(f.ctx)
	f.check(err)
	return status
}

func (f *fixture) logs(j *stint.Job, options stint.LogOptions) string {
	f.Helper()
	var log bytes.Buffer
	f.check(j.Logs(f.ctx, &log, options))
	return log.String()
}

// wantLog checks the whole of a job's stored log.
func (f *fixture) wantLog(j *stint.Job, want string) {
	f.Helper()
	f.wantText("the log of "+j.ID(), f.logs(j, stint.LogOptions{}), want)
}

func (f *fixture) wantText(what, got, want string) {
	f.Helper()
	if got == want {
		return
	}
	at := 0
	for at < len(got) && at < len(want) && got[at] == want[at] {
		at++
	}
	from := max(at-40, 0)
	f.Errorf("%s has %d bytes, want %d; from byte %d:\n got %.200q\nwant %.200q", what, len(got), len(want), from, got[from:], want[from:])
}

// awaitOutput follows the log until it holds the text.
func (f *fixture) awaitOutput(j *stint.Job, text string) (log string) {
	f.Helper()
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	w := &awaitingWriter{text: text, found: stop}
	err := j.Logs(ctx, w, stint.LogOptions{Follow: true})
	if !strings.Contains(w.seen.String(), text) {
		f.Fatalf("the log of %s ended (%v) without %q:\n%s\nstatus: %+v", j.ID(), err, text, w.seen.String(), f.status(j))
	}
	return w.seen.String()
}

type awaitingWriter struct {
	text  string
	found func()
	seen  strings.Builder
}

func (w *awaitingWriter) Write(p []byte) (int, error) {
	w.seen.Write(p)
	if strings.Contains(w.seen.String(), w.text) {
		w.found()
	}
	return len(p), nil
}

func (f *fixture) awaitRunning(j *stint.Job) {
	f.Helper()
	for status, err := range j.Watch(f.ctx) {
		f.check(err)
		if status.State == job.Running {
			return
		}
	}
	f.Fatalf("%s ended without being seen running", j.ID())
}

// pull fetches through a second Client, as a later process would, and returns each file's content.
func (f *fixture) pull(j *stint.Job, options stint.PullOptions) (dir string, files map[string]string) {
	f.Helper()
	again, err := f.newClient().Find(f.ctx, j.ID())
	f.check(err)
	dir = f.TempDir()
	_, err = again.Pull(f.ctx, dir, options)
	f.check(err)
	return dir, f.filesIn(dir)
}

// wantPull checks all that a pull brings.
func (f *fixture) wantPull(j *stint.Job, options stint.PullOptions, want map[string]string) {
	f.Helper()
	_, files := f.pull(j, options)
	f.wantFiles(files, want)
}

func (f *fixture) wantFiles(got, want map[string]string) {
	f.Helper()
	for name, content := range want {
		if have, ok := got[name]; !ok {
			f.Errorf("%s did not come back; there are %q", name, got)
		} else {
			f.wantText(name, have, content)
		}
	}
	for name := range got {
		if _, ok := want[name]; !ok {
			f.Errorf("%s came back, and is not a result", name)
		}
	}
}
