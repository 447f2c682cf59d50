// Package agent runs one replica of a job: it prepares the code and the
// environment, connects to the other replicas, supervises the command, and records how it ended.
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/platform"
	"github.com/stintml/stint/internal/agent/spare"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/logframe"
	"github.com/stintml/stint/internal/protocol/placeholder"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Options is what an agent is told on its command line.
type Options struct {
	PlanFile string
	Identity platform.Identity
	// Token marks the job's processes, so that a scheduler can find those that outlive their agent.
	Token string
	// More, when set, is where the agent asks for further trials of its sweep. See [plan.NextTrial].
	More *os.File
}

// agent runs one replica, through one or more attempts.
type agent struct {
	// plan has its placeholders replaced.
	plan     *plan.Plan
	private  plan.Private
	platform platform.Platform
	id       platform.Identity
	token    string
	// jobID is the trial's, in a sweep.
	jobID  string
	params map[string]string
	slot   job.Slot
	// placedAt is since when this node has been held for the attempt.
	placedAt time.Time

	root *storage.Dir
	// mirror and framed are nil unless the plan asks for them.
	mirror        storage.Store
	checkpointDir string
	framed        *logframe.Encoder
	guard         *guardLink
	fence         *fence

	// setupErr prevents the job from running. It is kept until there is an attempt whose record can report it.
	setupErr error
	key      *tls.Config
	history  []job.Attempt
	// hasRun is set once this agent has ended an attempt.
	hasRun bool
	// leftFiles is set once any attempt of this agent has produced files to pull.
	leftFiles bool
	// unpacked holds the copies of the code in the latest workspace that this agent has built.
	unpacked []*spare.Copy
	// warnings go into every record.
	warnings []string

	interruptions
	released  chan struct{}
	release   func()
	lingering lingering

	// leader is set in rank 0, and in an agent that does not connect to others.
	leader  atomic.Pointer[gang.Leader]
	current atomic.Pointer[attempt]
}

func newAgent(ctx context.Context, opts Options) (*agent, error) {
	data, err := os.ReadFile(opts.PlanFile)
	if err != nil {
		return nil, fmt.Errorf("reading the job's plan: %w", err)
	}
	p, err := plan.Decode(data)
	if err != nil {
		return nil, err
	}
	a := &agent{plan: p, id: opts.Identity, token: opts.Token, placedAt: time.Now(), released: make(chan struct{})}
	a.release = sync.OnceFunc(func() { close(a.released) })
	a.platform, err = platform.Of(p)
	if err != nil {
		return nil, err
	}
	if err := a.platform.Identify(ctx, p, &a.id); err != nil {
		return nil, err
	}
	if err := a.locate(); err != nil {
		return nil, err
	}
	if p.Site.FramedLog {
		a.framed = logframe.NewEncoder(os.Stdout, logframe.Options{KeepsSpace: a.platform.ContainerLog})
	}
	a.setupErr = errors.Join(a.loadPrivate(ctx), a.openMirror())
	return a, nil
}

// locate works out the agent's job ID, folders and replica, and fills in the plan's placeholders.
func (a *agent) locate() error {
	spec := &a.plan.Spec
	a.jobID = spec.ID
	if a.plan.Site.Root == "" || spec.ID == "" || storage.CheckName(spec.ID) != nil {
		return job.Errorf(job.ErrInvalid, "the job's plan lacks a valid ID or root folder")
	}
	if sweep := spec.Sweep; sweep != nil {
		if a.id.Trial >= sweep.Len() {
			return job.Errorf(job.ErrInvalid, "there is no trial %d: the sweep has %d", a.id.Trial, sweep.Len())
		}
		a.jobID = job.TrialID(spec.ID, a.id.Trial)
		a.params = sweep.Params(a.id.Trial)
	}
	if site := &a.plan.Site; site.ErasePrivateEarly {
		site.PrivateFile = strings.ReplaceAll(site.PrivateFile, "{{trial}}", strconv.Itoa(a.id.Trial))
	}
	a.root = storage.NewOwnDir(a.plan.Site.Root)
	a.checkpointDir = cmp.Or(a.plan.Site.CheckpointDir, filepath.Join(a.disk().Root(), jobdir.Checkpoints(a.jobID)))
	// Trials must not write over each other's results.
	if spec.Sweep != nil && spec.Output != "" && !strings.Contains(spec.Output, "{{job_id}}") {
		spec.Output = joinURI(spec.Output, "{{job_id}}")
	}
	placeholder.Expand(spec, a.jobID, a.checkpointDir, a.params)

	var ok bool
	a.slot, ok = spec.Slot(a.id.Rank)
	if !ok && a.plan.Site.Operator {
		// An operator may keep spare workers.
		slots := spec.Slots()
		a.slot = slots[len(slots)-1]
		a.slot.Index += a.id.Rank - a.slot.Rank
		a.slot.Rank = a.id.Rank
	} else if !ok {
		return job.Errorf(job.ErrInvalid, "the job has no replica of rank %d", a.id.Rank)
	}
	if a.id.Node == "" {
		a.id.Node, _ = os.Hostname()
	}
	return nil
}

// Run runs the replica in this process, and returns the agent's exit code.
// guard is the connection to the process that [Guard] runs in, or nil.
func Run(ctx context.Context, opts Options, guard *os.File) (int, error) {
	signals := catchSignals()
	link := newGuardLink(guard)
	defer link.leave()
	for {
		a, err := newAgent(ctx, opts)
		if err != nil {
			return 0, err
		}
		a.guard = link
		link.update(func(n *guardState) {
			n.OnExit = a.plan.Site.OnExit
			n.Trial = a.id.Trial
			n.Attempt = 0
		})
		code, err := a.run(ctx, signals)
		if err != nil || opts.More == nil || !a.awaitTrial(opts.More, signals, &opts.Identity) {
			return code, err
		}
	}
}

func (a *agent) run(ctx context.Context, signals <-chan os.Signal) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var contested bool
	a.fence, contested = a.takeFence(ctx)
	defer a.fence.watch(ctx)()
	defer a.watchInterruptions(ctx, signals)()
	if contested {
		sleep(a.interrupted, takeoverTime)
	}
	if a.framed != nil {
		if a.platform.ContainerLog {
			defer a.framed.AwaitReader()
		}
		defer a.framed.Flush() //nolint:errcheck // standard output is gone
	}

	if a.id.Attempt > 0 {
		if err := a.claim(ctx, a.id.Attempt); err != nil {
			return 0, err
		}
	}
	server := &control.Server{Handle: a.handle}
	defer server.Close()
	if err := a.listen(server); err != nil {
		return 0, err
	}
	if a.leads() {
		if conclusion := a.loadHistory(ctx); conclusion != nil {
			return a.exitCode(*conclusion), nil
		}
		defer a.startLeader(ctx)()
	}
	defer a.beforeExit(ctx)
	return a.runAttempts(ctx)
}

func (a *agent) runAttempts(ctx context.Context) (int, error) {
	for number := a.id.Attempt; ; number = 0 {
		conclusion, session, err := a.runAttempt(ctx, number)
		if err != nil {
			return 0, err
		}
		a.placedAt = time.Now()
		a.hasRun = true
		again := conclusion.Again && a.plan.Site.RetryInPlace && !a.leavesNode(ctx, conclusion) && a.awaitRestart()
		if !conclusion.Again {
			a.linger(conclusion, session)
		}
		if session != nil {
			session.Leave()
		}
		if !again {
			a.outlastEviction(conclusion)
			return a.exitCode(conclusion), nil
		}
	}
}

// leads reports whether this agent decides its own attempts.
func (a *agent) leads() bool { return a.slot.Rank == 0 || a.plan.Site.Operator }

// initialRanks returns how many ranks the job starts with.
func (a *agent) initialRanks() int {
	spec := &a.plan.Spec
	for count := len(spec.Slots()); ; count++ {
		if slot, ok := spec.Slot(count); !ok || slot.Index >= a.id.Nodes {
			return count
		}
	}
}

// inGang reports whether this agent connects to the other replicas' agents.
func (a *agent) inGang() bool { return a.hasPeers() && !a.plan.Site.Operator }

// warn prints a problem for which there is no record to put it in.
func warn(format string, args ...any) { fmt.Fprintf(os.Stderr, "stint-agent: "+format+"\n", args...) }

// executable returns this program's path.
func executable() string {
	path, _ := os.Executable()
	return cmp.Or(path, os.Args[0])
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool { return backoff.Sleep(ctx, d) == nil }

// describe puts a context before an error, and leaves nil as it is.
func describe(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

// awaitTrial asks the scheduler for another trial, unless this one left processes running. It reports
// whether id now names a new trial.
func (a *agent) awaitTrial(more *os.File, signals <-chan os.Signal, id *platform.Identity) bool {
	if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); !errors.Is(err, syscall.ECHILD) || a.interruption() != nil {
		return false
	}
	if _, err := more.Write([]byte{'\n'}); err != nil {
		return false
	}
	var next plan.NextTrial
	answered := make(chan error, 1)
	go func() { answered <- json.NewDecoder(more).Decode(&next) }()
	select {
	case err := <-answered:
		id.Trial = next.Trial
		id.Attempt = next.Attempt
		return err == nil
	case <-signals:
	case <-a.orphaned.Done():
	}
	return false
}
