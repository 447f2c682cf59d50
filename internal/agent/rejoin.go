package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// mayRejoin reports whether this is a worker that can leave an elastic job, and come back in the same attempt.
func (a *agent) mayRejoin() bool {
	nodes := a.plan.Spec.Nodes
	return nodes.Elastic() && a.slot.Role.Name == job.RoleWorker && a.slot.Index >= nodes.Min
}

// makeWayToRejoin sets aside the record that the worker left on this machine. Its log and its folder go on.
func (a *agent) makeWayToRejoin(ctx context.Context, number int) bool {
	before, _ := jobdir.ReadRecord(ctx, a.root, a.jobID, number, a.slot.Name())
	if before == nil || before.State == job.Succeeded || before.FinishedAt == nil {
		return false
	}
	// Of two that come at once, one makes this folder.
	dir := a.local(a.replicaDir(number))
	earlier := filepath.Join(dir, jobdir.LeftPrefix+strconv.FormatInt(before.FinishedAt.UnixNano(), 10))
	if os.Mkdir(earlier, 0o777) != nil {
		return false
	}
	return os.Rename(filepath.Join(dir, jobdir.RecordFile), filepath.Join(earlier, jobdir.RecordFile)) == nil
}

// takeUpLog fetches the log that the worker left from another machine, so that
// it goes on and is not written over. It returns the log's size.
func (a *agent) takeUpLog(ctx context.Context, number int) (int64, error) {
	dir := a.replicaDir(number)
	size, holder, err := a.longestLog(ctx, number)
	if err == nil && (holder == nil || holder == storage.Store(a.root)) {
		return size, nil
	}
	for _, name := range []string{jobdir.LogTimesFile, jobdir.LogFile} {
		if err == nil {
			err = copyFile(ctx, holder, a.root, path.Join(dir, name))
		}
	}
	if err != nil {
		return 0, fmt.Errorf("fetching the log that %s wrote before it left: %w", a.slot.Name(), err)
	}
	return size, nil
}

// copyFile passes over a file that is missing.
func copyFile(ctx context.Context, from, to storage.Store, name string) error {
	content, err := from.Open(ctx, name, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer content.Close()
	return to.Put(ctx, name, content)
}
