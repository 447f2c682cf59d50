// Package scheduler is the process that starts and watches the local target's jobs.
//
// It has no state of its own. Each decision is committed to the job database before it
// is acted on, and each action can be repeated, so it may be killed at any moment.
package scheduler

import (
	"context"
	"errors"
	"log"
	"os"
	"sync"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	// idleTime is how long the scheduler stays without work, so that a burst of commands starts it only once.
	idleTime = 10 * time.Second
	// afterFailure is the wait before a pass that failed is tried again.
	afterFailure = time.Second
)

type scheduler struct {
	*jobdb.DB
	tree *storage.Dir
	// self is the path of this program.
	self string
	// lock makes this the one scheduler.
	lock *os.File
	// diskMayBeFull is set when an attempt fails, and stays so until a test write succeeds.
	diskMayBeFull bool
	// limits returns what an agent inherits from this process.
	limits func() limits.Limits
	// uninstalled means that a job could not start because this program and its agent have been removed.
	uninstalled bool

	// agents holds those that this process has started or adopted.
	agents map[assignment]*agentProcess
	// idleAgents holds, by token, the agents that have asked for another trial.
	idleAgents map[string]*child
	// plansWritten holds the jobs whose plan this process has written to the job tree.
	plansWritten map[string]bool
	gpus         gpuWatch

	// Each goroutine from spawn ends by sending a function to done. pending counts those that have not.
	done    chan func()
	pending int
	// next is when to look again without being woken. It is zero if there is no need.
	next time.Time
}

// Run schedules until it has been idle for a while, the folder is deleted or ctx ends. The jobs
// go on without it, unless the database was deleted.
func Run(ctx context.Context, f jobdb.Folder) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	detach()
	if err := os.Chdir(f.Path(jobdb.SchedulerDir)); err != nil {
		return ignore.Missing(err)
	}
	own := sync.OnceValue(limits.Own)
	go own()
	lock, err := takeOver(ctx, f)
	if lock == nil && err == nil && !Covers(f) {
		return runLauncher(ctx, f, self)
	}
	if lock == nil {
		return ignore.Missing(err)
	}
	defer lock.Close()
	logToFile(f)

	db, err := jobdb.OpenForScheduler(ctx, f)
	if err != nil {
		return ignore.Missing(err)
	}
	defer db.Close()
	s := &scheduler{
		DB: db, tree: storage.NewOwnDir(f.Path()), self: self, lock: lock, limits: own,
		agents: map[assignment]*agentProcess{}, idleAgents: map[string]*child{}, plansWritten: map[string]bool{}, done: make(chan func(), 64),
	}
	dir, err := os.Open(f.Path())
	if err != nil {
		return ignore.Missing(err)
	}
	defer dir.Close()
	err = s.loop(ctx)
	if isDeleted(lock) {
		s.stopIfDeleted(ctx, dir)
	}
	return err
}

// loop makes a pass whenever there is a reason for one.
func (s *scheduler) loop(ctx context.Context) error {
	lockChanged, err := s.tree.Changes(ctx, jobdb.SchedulerDir)
	if err != nil {
		return err
	}
	for !isDeleted(s.lock) {
		pipe, err := listen(s.Folder)
		if err != nil {
			return err
		}
		idle, err := s.passUntilIdle(ctx, pipe, lockChanged)
		if err != nil || isDeleted(s.lock) {
			return err
		}
		_ = s.Remove(wakeFile) // on macOS, closing does not end a read in progress
		pipe.file.Close()
		if !idle {
			return nil
		}
		// From now on a command starts a new scheduler. One more pass serves the commands that came just before.
		if idle, err := s.passOnce(ctx); idle || err != nil {
			return err
		}
	}
	return nil
}

// passUntilIdle returns true after idleTime without work, and false if the scheduler must exit at once.
func (s *scheduler) passUntilIdle(ctx context.Context, pipe *wakePipe, lockChanged <-chan struct{}) (bool, error) {
	for !isDeleted(s.lock) {
		idle, err := s.passOnce(ctx)
		if err != nil {
			return false, err
		}
		if idle {
			s.next = time.Now().Add(idleTime)
		}
		timedOut := s.sleep(ctx, pipe.woken, lockChanged)
		if ctx.Err() != nil || pipe.toldToExit.Load() {
			break
		}
		if idle && timedOut {
			return true, nil
		}
	}
	return false, nil //nolint:nilerr // being told to exit is no failure
}

// passOnce makes a pass and reports whether nothing is left to wait for. It returns only the errors that end the scheduler.
func (s *scheduler) passOnce(ctx context.Context) (idle bool, _ error) {
	s.next = time.Time{}
	err := s.pass(ctx)
	switch {
	case errors.Is(err, job.ErrUnsupported):
		return false, err // a newer stint has written to the database, and its next command starts its own scheduler
	case s.uninstalled:
		return false, errors.New("stint was moved or removed: the waiting jobs start at the next stint command")
	case err != nil && ctx.Err() == nil && !isDeleted(s.lock):
		log.Print(err)
		s.lookAgainAt(time.Now().Add(afterFailure))
	}
	return s.pending == 0 && s.next.IsZero(), nil
}

// sleep waits for a reason to make a pass, and reports whether that reason was the timer.
func (s *scheduler) sleep(ctx context.Context, woken, lockChanged <-chan struct{}) bool {
	var alarm <-chan time.Time
	if !s.next.IsZero() {
		alarm = time.After(time.Until(s.next))
	}
	for {
		select {
		case <-lockChanged:
			if !isDeleted(s.lock) {
				continue
			}
		case <-alarm:
			return true
		case <-ctx.Done():
		case <-woken:
		case finish := <-s.done:
			finish()
			s.pending--
			for range len(s.done) {
				finish = <-s.done
				finish()
				s.pending--
			}
		}
		return false
	}
}

// spawn runs work in the background. The function that work returns is run between two passes, so it may change s.
func (s *scheduler) spawn(work func() (then func())) {
	s.pending++
	go func() { s.done <- work() }()
}

func (s *scheduler) lookAgainAt(t time.Time) {
	if s.next.IsZero() || t.Before(s.next) {
		s.next = t
	}
}
