package agent

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const (
	// stopInterval is how often the mirror is asked whether the job was cancelled.
	stopInterval = 10 * time.Second
	// The whole log is uploaded each time, so a larger one is uploaded less often.
	logBytesPerSecond = 1 << 20
	framedLogInterval = 10 * time.Second
)

// replicaMirror keeps the mirror's copy of one replica's folder. With no mirror it does nothing.
type replicaMirror struct {
	files *mirror.Pair
	// work and checkpoints are set once those folders are ready for the command. Uploading a half-filled
	// folder would delete files from the mirror.
	work        atomic.Pointer[replicaWork]
	checkpoints atomic.Pointer[mirror.Copy]
	// publishing keeps records in the order in which they were made.
	publishing sync.Mutex
	// changed is signalled when there is a new record to upload.
	changed chan struct{}
}

func (a *agent) newReplicaMirror(number int) *replicaMirror {
	m := &replicaMirror{changed: make(chan struct{}, 1)}
	if a.mirror != nil {
		m.files = mirror.New(a.local(a.replicaDir(number)), a.mirror, a.replicaDir(number))
	}
	return m
}

func (m *replicaMirror) sendLog(ctx context.Context) error {
	if m.files == nil {
		return nil
	}
	// The times go first, so that a reader who sees the log's bytes also finds their times.
	beside := mirror.Named(jobdir.LogTimesFile, jobdir.TelemetryFile, jobdir.EnvironmentFile)
	err := errors.Join(m.files.Send(ctx, beside), m.files.Send(ctx, mirror.Named(jobdir.LogFile)))
	return describe("the log could not be saved to storage", err)
}

func (m *replicaMirror) sendCheckpoints(ctx context.Context) error {
	if c := m.checkpoints.Load(); c != nil {
		return describe("the checkpoints could not be saved to storage", c.Push(ctx))
	}
	return nil
}

// bucketCopies returns the Copy of each of the job's folders that is kept in a bucket.
func (m *replicaMirror) bucketCopies() (copies []*mirror.Copy) {
	if c := m.checkpoints.Load(); c != nil {
		copies = append(copies, c)
	}
	if work := m.work.Load(); work != nil && work.copy != nil {
		copies = append(copies, work.copy)
	}
	return copies
}

// sync brings the mirror up to date while the job runs.
func (m *replicaMirror) sync(ctx context.Context) error {
	return errors.Join(m.sendLog(ctx), parallel.Each(ctx, m.bucketCopies(), func(ctx context.Context, c *mirror.Copy) error {
		return describe("the job's files could not be saved to storage", c.Sync(ctx))
	}))
}

// keepCopying keeps the mirror up to date until stop is called. What fails is
// tried again, and reported if it still fails at the end.
func (at *attempt) keepCopying(ctx context.Context) (stop func()) {
	a := at.agent
	m := at.copies
	if m.files == nil || at.output == nil {
		return func() {}
	}
	// A cancelled write could still arrive after the final record, so writes of records are never cancelled.
	records := context.WithoutCancel(ctx)
	ctx, cancel := context.WithCancel(ctx)
	var copying sync.WaitGroup
	copying.Go(func() {
		for {
			select {
			case <-m.changed:
				if jobdir.WriteRecord(records, a.mirror, at.snapshot()) != nil && sleep(ctx, tick) {
					parallel.Signal(m.changed)
				}
			case <-ctx.Done():
				return
			}
		}
	})
	copying.Go(func() {
		interval := tick
		if a.framed != nil && !a.platform.LogFromMirror {
			interval = framedLogInterval // clients follow the framed log
		}
		for sleep(ctx, interval+time.Duration(at.output.log.Size()/logBytesPerSecond)*time.Second) {
			_ = m.sendLog(ctx)
		}
	})
	copying.Go(func() {
		interval := stopInterval
		if a.platform.StopsBeforeCancel {
			interval = tick
		}
		for sleep(ctx, interval) {
			a.checkStopRequest(ctx, a.mirror)
		}
	})
	copying.Go(func() {
		for at.snapshot().State != job.Running && sleep(ctx, tick) {
			continue
		}
		for _, c := range m.bucketCopies() {
			copying.Go(func() { c.Run(ctx) })
		}
	})
	return func() {
		cancel()
		copying.Wait()
	}
}
