package agent

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/job"
)

const (
	checkpointInterval = 10 * time.Second
	// checkpointQuiet is how long a checkpoint must be left alone before it is taken for whole.
	checkpointQuiet = 2 * time.Second
	// A log is copied whole, so a larger one is copied less often.
	logBytesPerSecond = 1 << 20
	framedLogInterval = 10 * time.Second
	// resultsRest is how many times as long as copying a running job's results took the next copy waits.
	resultsRest = 20
)

// replicaMirror keeps the mirror's copy of one replica's folder. With no mirror it does nothing.
type replicaMirror struct {
	agent *agent
	dir   string
	files *mirror.Pair
	// results is a pair of its own, so that the log does not wait behind a large file.
	results *mirror.Pair
	// sending guards sent, which names the results that the mirror may hold.
	sending sync.Mutex
	sent    []string
	// publishing keeps records in the order in which they were made.
	publishing sync.Mutex
	changed    chan struct{}
}

func (a *agent) newReplicaMirror(number int) *replicaMirror {
	m := &replicaMirror{agent: a, dir: a.replicaDir(number), changed: make(chan struct{}, 1)}
	if a.mirror != nil {
		m.files, m.results = mirror.New(a.local(m.dir), a.mirror, m.dir), mirror.New(a.local(m.dir), a.mirror, m.dir)
	}
	return m
}

func (m *replicaMirror) recordChanged() {
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

func (m *replicaMirror) sendLog(ctx context.Context) error {
	if m.files == nil {
		return nil
	}
	// Whoever sees the log's bytes must find their times.
	err := errors.Join(m.files.Send(ctx, jobdir.LogTimesFile, jobdir.TelemetryFile), m.files.Send(ctx, jobdir.LogFile))
	return describe("the log could not be saved to storage", err)
}

func (m *replicaMirror) sendCheckpoints(ctx context.Context, quiet time.Duration) error {
	if m.agent.checkpoints == nil {
		return nil
	}
	return describe("the checkpoints could not be saved to storage", m.agent.checkpoints.Push(ctx, quiet))
}

// sendResults sends the results as they are by now, and then what lists them.
func (m *replicaMirror) sendResults(ctx context.Context) error {
	if m.files == nil {
		return nil
	}
	m.sending.Lock()
	defer m.sending.Unlock()
	results, err := jobdir.ListResults(ctx, m.agent.root, m.dir)
	names := make([]string, len(results))
	for i, result := range results {
		names[i] = path.Join(jobdir.FilesDir, result.Path)
	}
	if err == nil {
		m.dropAllBut(ctx, names)
		err = m.results.Send(ctx, names...)
	}
	if err == nil {
		err = m.results.Send(ctx, jobdir.BaselineFile, jobdir.ResultsFile)
	}
	return describe("the results could not be saved to storage", err)
}

// dropAllBut removes the copies of results that the job has since deleted, or they would pile up.
func (m *replicaMirror) dropAllBut(ctx context.Context, names []string) {
	kept := make(map[string]bool, len(names))
	for _, name := range names {
		kept[name] = true
	}
	for _, name := range m.sent {
		if !kept[name] {
			_ = m.results.Remove(ctx, name) // the final list leaves it out
		}
	}
	m.sent = names
}

func (m *replicaMirror) sendAll(ctx context.Context) error {
	return errors.Join(m.sendCheckpoints(ctx, 0), m.sendLog(ctx), m.sendResults(ctx))
}

func describe(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

// keepCopying keeps the mirror up to date until stop is called. What fails is
// tried again, and reported if it still fails at the end.
func (at *attempt) keepCopying(ctx context.Context) (stop func()) {
	a, m := at.agent, at.copies
	if m.files == nil || at.output == nil {
		return func() {}
	}
	// A write that is cut off could still land after the final record, so records are let finish.
	records := context.WithoutCancel(ctx)
	ctx, cancel := context.WithCancel(ctx)
	var copying sync.WaitGroup
	copying.Go(func() {
		for {
			select {
			case <-m.changed:
				if jobdir.WriteRecord(records, a.mirror, at.snapshot()) != nil && sleep(ctx, tick) {
					m.recordChanged()
				}
			case <-ctx.Done():
				return
			}
		}
	})
	copying.Go(func() {
		interval := tick
		if a.framed != nil && a.plan.Site.Platform != plan.OCI {
			interval = framedLogInterval // the log is followed by other means
		}
		for sleep(ctx, interval+time.Duration(at.output.log.Size()/logBytesPerSecond)*time.Second) {
			_ = m.sendLog(ctx)
		}
	})
	copying.Go(func() {
		for sleep(ctx, checkpointInterval) {
			a.obeyStop(ctx, a.mirror)
			if at.snapshot().State == job.Running {
				_ = m.sendCheckpoints(ctx, checkpointQuiet)
			}
		}
	})
	// No client can ask a cloud's agent for its results so far, as one on Kubernetes is asked.
	if a.plan.Site.Platform != plan.Kubernetes {
		copying.Go(func() {
			for took := time.Duration(0); sleep(ctx, max(checkpointInterval, resultsRest*took)); {
				began := time.Now()
				if at.snapshot().State == job.Running {
					_ = m.sendResults(ctx)
				}
				took = time.Since(began)
			}
		})
	}
	return func() {
		cancel()
		copying.Wait()
	}
}
