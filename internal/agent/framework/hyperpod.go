package framework

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// hyperpodrun never exits by itself. It waits for a call of its /shutdown, or for its pod to be removed. stint keeps the pods
// for their logs and files, and AWS does not say whether the operator then calls. So the agent does, once nothing more can come.

// The states of hyperpodrun, as its /status gives them.
const (
	launcherReady     = "ready"
	launcherRunning   = "running"
	launcherCompleted = "completed"
	launcherFaulted   = "faulted"
	launcherShutDown  = "shutdown"
)

const (
	// defaultExitAfter is as long as torchrun waits for the other nodes at the end.
	defaultExitAfter = 5 * time.Minute
	launcherPoll     = 10 * time.Second
	launcherCallTime = 5 * time.Second
	loopback         = "127.0.0.1"
)

// operatorLaunch runs the command under the launcher that the site names, which
// gets its peers from a Kubernetes operator.
func operatorLaunch(r *replica) (result launch.Launch, err error) {
	site := r.Plan.Site.Launcher
	if len(site) == 0 {
		return r.unchanged(), nil
	}
	masterFile := r.temp("master.json")
	if r.calls(filepath.Base(site[0])) {
		r.command = withShutdownFlags(r.command, site)
		result = r.unchanged()
	} else {
		flags := []string{"--nproc-per-node=" + strconv.Itoa(r.procs(r.Slot.Rank)), "--no-python"}
		result, err = underLauncher(r, slices.Concat(site, flags), worker{MasterFile: masterFile}, alwaysRestarts)
	}
	if err != nil {
		return result, err
	}
	return dismissWhenOver(r.Replica, result, masterFile), nil
}

// withShutdownFlags gives the job's grace to a launcher that the user starts. The user's own flags come later, and so win.
func withShutdownFlags(command, site []string) []string {
	if len(command) == 0 || filepath.Base(command[0]) != filepath.Base(site[0]) {
		return command
	}
	flags := slices.DeleteFunc(slices.Clone(site), func(flag string) bool {
		return !strings.HasPrefix(flag, "--shutdown-") || !strings.Contains(flag, "=")
	})
	return slices.Concat(command[:1], flags, command[1:])
}

// dismissWhenOver watches the launcher until the replica's processes have ended.
func dismissWhenOver(r *launch.Replica, inner launch.Launch, masterFile string) launch.Launch {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	var unfinished atomic.Bool
	go func() {
		defer close(done)
		watch := newLauncherWatch(&r.Plan.Spec, time.Now())
		for backoff.Sleep(ctx, min(watch.exitAfter/3, launcherPoll)) == nil {
			own := launcherState(ctx, loopback)
			var master string
			if launch.ReadJSON(masterFile, &master) == nil && master != "" {
				master = launcherState(ctx, master)
			}
			if why := watch.isOver(time.Now(), own, master); why != "" {
				fmt.Fprintf(r.Log, "stint: ending this pod, since %s and the operator has done nothing for %s\n", why, job.Duration(watch.exitAfter))
				unfinished.Store(own != launcherCompleted)
				_ = dismiss(ctx) // the next round tries again
			}
		}
	}()
	outer := inner
	outer.Close = func() {
		cancel()
		<-done
		if inner.Close != nil {
			inner.Close()
		}
	}
	outer.ExitCode = func(code int) int {
		if inner.ExitCode != nil {
			code = inner.ExitCode(code)
		}
		// The launcher exits with 0 unless a worker of its own has failed.
		if code == 0 && unfinished.Load() {
			return 1
		}
		return code
	}
	return outer
}

// launcherWatch decides from a launcher's states when its job must have ended.
type launcherWatch struct {
	exitAfter time.Duration
	// The operator fails a job at these limits. Each is 0 if the job has none.
	startLimit, faultLimit, activeLimit time.Duration
	began                               time.Time

	// own has been the launcher's state since ownSince. master is the last answer of rank 0's launcher.
	own, master string
	ownSince    time.Time
	hasRun      bool
	// overSince is when the job began to look ended. It is zero while it does not.
	overSince time.Time
}

func newLauncherWatch(spec *job.Spec, now time.Time) *launcherWatch {
	options := cmp.Or(cmp.Or(spec.Kubernetes, &job.Kubernetes{}).HyperPod, &job.HyperPod{})
	w := &launcherWatch{exitAfter: cmp.Or(options.ExitAfter.Std(), defaultExitAfter), activeLimit: options.ActiveDeadline.Std(), began: now}
	// A spare is meant to stay ready.
	if options.Spares == 0 {
		w.startLimit = spec.StartTimeout.Std()
		w.faultLimit = options.FaultDeadline.Std()
	}
	return w
}

// isOver takes the states of this launcher and of rank 0's, each "" if it did not answer.
// It says why this one should exit, or returns "".
func (w *launcherWatch) isOver(now time.Time, own, master string) string {
	if own == "" {
		return ""
	}
	if own != w.own {
		w.own = own
		w.ownSince = now
		w.overSince = time.Time{}
		w.master = "" // the operator may have started another round, with another rank 0
	}
	w.hasRun = w.hasRun || own != launcherReady && own != "init"
	w.master = cmp.Or(master, w.master)
	why := w.looksOver(now, master)
	if why == "" {
		w.overSince = time.Time{}
		return ""
	}
	w.overSince = cmp.Or(w.overSince, now)
	if now.Sub(w.overSince) < w.exitAfter {
		return ""
	}
	return why
}

func (w *launcherWatch) looksOver(now time.Time, master string) string {
	passed := func(limit time.Duration, since time.Time) bool { return limit > 0 && now.Sub(since) > limit }
	switch {
	case w.own == launcherShutDown:
		return ""
	case passed(w.activeLimit, w.began):
		return "the job's activeDeadline has passed"
	// If rank 0 still failed, the operator would start this pod's workers again.
	case w.own == launcherCompleted && master != launcherRunning:
		return "its workers have finished"
	case w.own == launcherFaulted:
		return "its workers have failed"
	case w.own == launcherRunning && w.master == launcherFaulted:
		return "the workers of rank 0 have failed"
	case w.own == launcherReady && !w.hasRun && passed(w.startLimit, w.ownSince):
		return "the job's startTimeout has passed"
	case w.own == launcherReady && w.hasRun && passed(w.faultLimit, w.ownSince):
		return "the job's faultDeadline has passed"
	}
	return ""
}

// callLauncher uses no proxy, whatever the environment says.
func callLauncher(ctx context.Context, method, host, action string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, launcherCallTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "http://"+net.JoinHostPort(host, strconv.Itoa(plan.HyperPodPort))+"/"+action, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered /%s with %s", plan.HyperPodLauncher, action, response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, 1<<20))
}

func launcherState(ctx context.Context, host string) string {
	var answer struct{ Status string }
	if body, err := callLauncher(ctx, http.MethodGet, host, "status"); err != nil || json.Unmarshal(body, &answer) != nil {
		return ""
	}
	return strings.ToLower(answer.Status)
}

func dismiss(ctx context.Context) error {
	// The launcher logs a second call as an error.
	if launcherState(ctx, loopback) == launcherShutDown {
		return nil
	}
	_, err := callLauncher(ctx, http.MethodPost, loopback, "shutdown")
	return err
}

func runDismiss(ctx context.Context, _ []string) int {
	if err := dismiss(ctx); err != nil {
		return fail(job.ExitStint, err)
	}
	return 0
}
