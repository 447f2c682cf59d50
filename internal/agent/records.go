package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// maxTerminationLog is the most that Kubernetes keeps of a container's termination message.
const maxTerminationLog = 4096

func (a *agent) replicaDir(number int) string { return jobdir.Replica(a.jobID, number, a.slot.Name()) }

// local returns the path of a name in the root.
func (a *agent) local(names ...string) string {
	return filepath.Join(append([]string{a.root.Root()}, names...)...)
}

func (a *agent) newRecord(number int) *jobdir.Record {
	return &jobdir.Record{Version: jobdir.Version, Job: a.jobID, Attempt: number, NoResults: a.plan.Spec.NoResults, Replica: job.Replica{
		Name: a.slot.Name(), Role: a.slot.Role.Name, Rank: a.slot.Rank, State: job.Starting, Node: a.id.Node, GPUs: a.id.GPUs,
	}, Timing: job.Timing{PlacedAt: new(a.placedAt), LastSeenAt: new(time.Now())}}
}

// claim makes an attempt this agent's alone, by creating its first record.
func (a *agent) claim(ctx context.Context, number int) error {
	err := a.createRecord(number)
	if errors.Is(err, fs.ErrExist) && a.mayRejoin() && a.setAsideRecord(ctx, number) {
		err = a.createRecord(number)
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return job.Errorf(job.ErrExists, "another agent has attempt %d of %s in job %s", number, a.slot.Name(), a.jobID)
	case err != nil:
		return fmt.Errorf("starting attempt %d of job %s: %w", number, a.jobID, err)
	}
	a.number.Store(int64(number))
	a.guard.update(func(n *guardState) { n.Attempt = number })
	return nil
}

func (a *agent) createRecord(number int) error {
	data, _ := json.Marshal(a.newRecord(number)) // plain data
	dir := a.local(a.replicaDir(number))
	if err := errors.Join(os.MkdirAll(a.root.Root(), 0o700), os.MkdirAll(dir, 0o777)); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, jobdir.RecordFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// publish writes a record here and to the framed log.
func (a *agent) publish(ctx context.Context, record *jobdir.Record) error {
	err := jobdir.WriteRecord(ctx, a.root, record)
	if a.framed != nil {
		_ = a.framed.Record(record) // with standard output gone, the other copies remain
	}
	return err
}

// publishFinal writes a replica's last record everywhere, starting with the most durable place.
func (a *agent) publishFinal(ctx context.Context, record *jobdir.Record) {
	a.lingering.last = record
	// An interactive job's user has seen the output on a terminal.
	record.AwaitsReader = a.plan.Site.Ephemeral && a.plan.Site.Attached && !a.plan.Spec.Interactive && a.framed != nil && a.framed.MayRotate()
	if a.id.OnFinal != nil {
		a.id.OnFinal(record)
	}
	if a.mirror != nil {
		record.Warn(describe("the job's record could not be saved to storage", jobdir.WriteRecord(ctx, a.mirror, record)))
	}
	a.writeTerminationLog(record)
	if err := a.publish(ctx, record); err != nil && a.overwriteRecord(record) != nil {
		warn("the job ended as %s, but its record could not be written: %v", record.State, err)
	}
}

// overwriteRecord writes the record in place, which works on a full disk because the file already has a block.
func (a *agent) overwriteRecord(record *jobdir.Record) error {
	file, err := os.OpenFile(a.local(a.replicaDir(record.Attempt), jobdir.RecordFile), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	data := encodeShort(*record)
	_, err = file.Write(data)
	return errors.Join(err, file.Truncate(int64(len(data))), file.Close())
}

func (a *agent) writeTerminationLog(record *jobdir.Record) {
	if name := a.plan.Site.TerminationLog; name != "" {
		if err := os.WriteFile(name, encodeShort(*record), 0o644); err != nil {
			warn("%v", err)
		}
	}
}

// encodeShort encodes a record in at most maxTerminationLog bytes, by leaving out the least important fields.
func encodeShort(record jobdir.Record) []byte {
	shorten := func(text string, limit int) string {
		if len(text) <= limit {
			return text
		}
		return strings.ToValidUTF8(text[:limit], "") + "..."
	}
	messages := func(limit int) {
		record.Message = shorten(record.Message, limit)
		if record.Verdict != nil {
			record.Verdict = new(*record.Verdict)
			record.Verdict.Message = shorten(record.Verdict.Message, limit)
		}
	}
	data, _ := json.Marshal(record)
	for _, cut := range []func(){
		func() { record.MetricRanges = nil },
		func() { record.Metrics = nil },
		func() { messages(600) },
		func() { record.Warnings = record.Warnings[:min(len(record.Warnings), 2)] },
		func() {
			messages(100)
			record.Warnings = nil
			record.GPUs = nil
			record.Model = nil
		},
	} {
		if len(data) <= maxTerminationLog {
			break
		}
		cut()
		data, _ = json.Marshal(record)
	}
	return data
}

// mayRejoin reports whether this is a worker that can leave an elastic job, and come back in the same attempt.
func (a *agent) mayRejoin() bool {
	nodes := a.plan.Spec.Nodes
	return nodes.Elastic() && a.slot.Role.Name == job.RoleWorker && a.slot.Index >= nodes.Min
}

// setAsideRecord moves away the record from the worker's earlier time in this attempt. Its log and workspace are reused.
func (a *agent) setAsideRecord(ctx context.Context, number int) bool {
	before, _ := jobdir.ReadRecord(ctx, a.root, a.jobID, number, a.slot.Name())
	if before == nil || before.State == job.Succeeded || before.FinishedAt == nil {
		return false
	}
	// If two agents rejoin at once, only one can create this folder.
	dir := a.local(a.replicaDir(number))
	earlier := filepath.Join(dir, jobdir.LeftPrefix+strconv.FormatInt(before.FinishedAt.UnixNano(), 10))
	if os.Mkdir(earlier, 0o777) != nil {
		return false
	}
	return os.Rename(filepath.Join(dir, jobdir.RecordFile), filepath.Join(earlier, jobdir.RecordFile)) == nil
}

// restoreLog fetches the log that the worker wrote on another machine, so that new output is appended
// to it. It returns the log's size.
func (a *agent) restoreLog(ctx context.Context, number int) (int64, error) {
	size, holder, err := a.longestLog(ctx, number)
	for _, name := range []string{jobdir.LogTimesFile, jobdir.LogFile} {
		if err == nil && holder != nil && holder != storage.Store(a.root) {
			err = copyFile(ctx, holder, a.root, path.Join(a.replicaDir(number), name))
		}
	}
	if err != nil {
		return 0, fmt.Errorf("fetching the log that %s wrote before it left: %w", a.slot.Name(), err)
	}
	return size, nil
}

// copyFile does nothing if the file is missing.
func copyFile(ctx context.Context, from, to storage.Store, name string) error {
	content, err := from.Open(ctx, name, 0)
	if err != nil {
		return ignore.Missing(err)
	}
	defer content.Close()
	return to.Put(ctx, name, content)
}
