// Package scheduler is the process that starts and watches the local target's jobs.
//
// It has no state of its own. Each decision is committed to the ledger before it
// is acted on, and each action can be repeated, so it may be killed at any moment.
package scheduler

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	// idleTime spares a burst of commands the cost of a start each.
	idleTime = 10 * time.Second
	// afterFailure is the wait before a pass that failed is tried again.
	afterFailure = time.Second
)

type scheduler struct {
	*ledger.Ledger
	tree   *storage.Dir
	reader jobdir.Reader
	// self is the path of this program.
	self string
	// lock makes this the one scheduler.
	lock *os.File
	// doubtsRoom means that an attempt has failed, or that the disk was full, since it was last written to.
	doubtsRoom bool
	// limits returns what an agent inherits from this process.
	limits func() limits.Limits
	// uninstalled means that a job could not start because this program and its agent have been removed.
	uninstalled bool

	// agents holds those that this process has started or adopted.
	agents map[assignment]*agent
	// spares holds, by token, the agents that have asked for another trial.
	spares map[string]*child
	// planned holds the jobs whose plan this process has written.
	planned map[string]bool
	foreign foreignUse

	// done takes what is to be done, between passes, when a goroutine ends. pending counts those goroutines.
	done    chan func()
	pending int
	// next is when to look again without being woken. It is zero if there is no need.
	next time.Time
}

// Run schedules until it has been idle for a while, the folder is deleted or ctx ends. The jobs
// go on without it, unless their record was deleted.
func Run(ctx context.Context, f ledger.Folder) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	isolate()
	if err := os.Chdir(f.Path(ledger.SchedulerDir)); err != nil {
		return unlessMissing(err)
	}
	own := sync.OnceValue(limits.Own)
	go own()
	lock, err := takeOver(ctx, f)
	if lock == nil && err == nil && !Covers(f) {
		return deputize(ctx, f, self)
	} else if lock == nil {
		return unlessMissing(err)
	}
	defer lock.Close()
	logToFile(f)

	l, err := ledger.OpenForScheduler(ctx, f)
	if err != nil {
		return unlessMissing(err)
	}
	defer l.Close()
	tree := storage.NewOwnDir(f.Path())
	s := &scheduler{
		Ledger: l, tree: tree, reader: jobdir.Reader{Store: tree}, self: self, lock: lock, limits: own,
		agents: map[assignment]*agent{}, spares: map[string]*child{}, planned: map[string]bool{}, done: make(chan func(), 64),
	}
	dir, err := os.Open(f.Path())
	if err != nil {
		return unlessMissing(err)
	}
	defer dir.Close()
	err = s.loop(ctx)
	if unlinked(lock) {
		s.stopIfDeleted(dir)
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s *scheduler) loop(ctx context.Context) error {
	lockChanged, err := s.tree.Changes(ctx, ledger.SchedulerDir)
	if err != nil {
		return err
	}
	woken := make(chan struct{}, 1)
	var replaced atomic.Bool
	var stopListening func()
	for leaving := false; !unlinked(s.lock); {
		if stopListening == nil && !leaving {
			if stopListening, err = listen(s.Folder, woken, &replaced); err != nil {
				return err
			}
		}
		s.next = time.Time{}
		// What a newer stint has written is for its own scheduler, which the next command starts.
		if err := s.pass(ctx); errors.Is(err, job.ErrUnsupported) {
			return err
		} else if s.uninstalled {
			return errors.New("stint was moved or removed: the waiting jobs start at the next stint command")
		} else if err != nil && ctx.Err() == nil && !unlinked(s.lock) {
			log.Print(err)
			s.lookAgainAt(time.Now().Add(afterFailure))
		}
		idle := s.pending == 0 && s.next.IsZero()
		if leaving {
			leaving = false
			if idle {
				return nil
			}
			continue
		}
		if idle {
			s.next = time.Now().Add(idleTime)
		}
		timedOut := s.sleep(ctx, woken, lockChanged)
		if ctx.Err() != nil || replaced.Load() {
			stopListening()
			return nil //nolint:nilerr // being asked to leave is no failure
		}
		// A command that finds nobody listening starts a successor. One more pass serves those that came before.
		leaving = idle && timedOut
		if leaving {
			stopListening()
			stopListening = nil
		}
	}
	return nil
}

// sleep waits for a reason to make a pass, and reports whether that was the time alone.
func (s *scheduler) sleep(ctx context.Context, woken, lockChanged <-chan struct{}) bool {
	var alarm <-chan time.Time
	if !s.next.IsZero() {
		alarm = time.After(time.Until(s.next))
	}
	for {
		select {
		case <-lockChanged:
			if !unlinked(s.lock) {
				continue
			}
		case <-alarm:
			return true
		case <-ctx.Done():
		case <-woken:
		case finish := <-s.done:
			for s.finish(finish); len(s.done) > 0; {
				s.finish(<-s.done)
			}
		}
		return false
	}
}

// spawn runs work in the background, and then what it returns between two passes.
func (s *scheduler) spawn(work func() (then func())) {
	s.pending++
	go func() { s.done <- work() }()
}

func (s *scheduler) finish(then func()) {
	s.pending--
	then()
}

func (s *scheduler) lookAgainAt(t time.Time) {
	if s.next.IsZero() || t.Before(s.next) {
		s.next = t
	}
}
