package agent

import (
	"context"
	"path"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/pyreport"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// This file keeps the record of what a replica ran with. A replica with no Python and no GPU writes none.

// gpuPatience is how long a command that has exited at once waits for nvidia-smi to name its GPUs.
const gpuPatience = 3 * time.Second

// gpuAnswers maps a command of nvidia-smi to its output, which also holds for the next trial that this process runs.
var gpuAnswers sync.Map

// environmentRecord is the state of an attempt's record.
type environmentRecord struct {
	// gpusAsked is closed once nvidia-smi has answered. It is nil until nvidia-smi is asked, and attempt.mu guards it.
	gpusAsked chan struct{}

	mu sync.Mutex
	// observed is what is known, and saved is what was last written.
	observed, saved job.Environment
}

// recordEnvironment keeps the record up to date while the command runs.
func (at *attempt) recordEnvironment(main launch.Process) {
	if held, hasGPUs := at.heldGPUs(main.Env); hasGPUs {
		asked := make(chan struct{})
		at.mu.Lock()
		at.environment.gpusAsked = asked
		at.mu.Unlock()
		at.background.Go(func() {
			defer close(asked)
			at.observeGPUs(at.open, main.Env, held)
		})
	}
	// In a container, the agent inside watches the processes.
	if !runtimes.InContainer(at.replica) {
		at.background.Go(func() { pyreport.Watch(at.running, at.supervisor, at.replica) })
	}
	at.background.Go(func() {
		pauses := backoff.Pauses{First: tick / 5, Longest: 5 * tick, Factor: 1.5}
		for pauses.Wait(at.running) == nil {
			at.saveEnvironment(at.running)
		}
	})
}

func (at *attempt) observeGPUs(ctx context.Context, env map[string]string, held []string) {
	ask := func(argv []string) string {
		key := strings.Join(argv, " ")
		if known, ok := gpuAnswers.Load(key); ok {
			return known.(string)
		}
		answer, _ := at.queryGPUs(ctx, argv, env)
		if answer != "" {
			gpuAnswers.Store(key, answer)
		}
		return answer
	}
	var models []string
	var driver, cuda string
	if at.agent.gpuVendor() == gpu.AMD {
		models, _ = amdGPUs(ctx, env)
		driver = gpu.OwnRoot().AMDDriverVersion()
	} else if models, driver = watch.ParseGPUModels(ask(watch.GPUModelsQuery()), held); driver != "" {
		cuda = watch.ParseCUDA(ask(watch.CUDAQuery()))
	}
	e := &at.environment
	e.mu.Lock()
	defer e.mu.Unlock()
	e.observed.GPUs = models
	e.observed.Driver = driver
	e.observed.CUDA = cuda
}

// awaitGPUs lets nvidia-smi answer before the replica's processes are stopped.
func (at *attempt) awaitGPUs(ctx context.Context) {
	at.mu.Lock()
	asked := at.environment.gpusAsked
	at.mu.Unlock()
	if asked == nil {
		return
	}
	select {
	case <-asked:
	case <-ctx.Done():
	case <-time.After(gpuPatience):
	}
}

// pythonReport returns what the job's Pythons have said so far.
func (at *attempt) pythonReport() pyreport.Report {
	at.mu.Lock()
	dir := at.tempDir
	at.mu.Unlock()
	if dir == "" {
		return pyreport.Report{}
	}
	return pyreport.Read(dir)
}

// saveEnvironment writes the record if there is something new in it, and reports whether there was.
func (at *attempt) saveEnvironment(ctx context.Context) bool {
	a := at.agent
	report := at.pythonReport()
	e := &at.environment
	e.mu.Lock()
	defer e.mu.Unlock()
	// The job may have cleared the temporary folder since the last report.
	if report.Version != "" {
		e.observed.Python = report.Version
		e.observed.PythonPath = report.Path
		e.observed.Packages = report.Packages
	}
	if a.plan.Spec.Git != nil {
		e.observed.Commit = a.plan.Code.Commit // only the agent knows where the branch stood
	}
	if reflect.DeepEqual(e.observed, e.saved) {
		return false
	}
	stored := jobdir.Environment{Version: jobdir.Version, Environment: e.observed}
	if jobdir.WriteJSON(ctx, a.root, path.Join(at.dir, jobdir.EnvironmentFile), stored) != nil {
		return false // the next call tries again
	}
	e.saved = e.observed
	at.logEnvironment()
	return true
}

// logEnvironment puts the record in a container's log, which is all that a client may be able to read.
func (at *attempt) logEnvironment() {
	if a := at.agent; a.framed != nil && a.platform.ContainerLog {
		_ = a.framed.Environment(at.environment.saved) // with standard output gone, the file remains
	}
}

// finishEnvironment runs after the processes have ended, and before the temporary folder is removed.
func (at *attempt) finishEnvironment(ctx context.Context) {
	isNew := at.saveEnvironment(ctx)
	mayBeLost := at.agent.framed != nil && at.agent.framed.MayRotate()
	if !isNew && mayBeLost && !reflect.ValueOf(at.environment.saved).IsZero() {
		at.logEnvironment()
	}
}
