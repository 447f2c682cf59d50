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

// copyFile does nothing if the file is missing.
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
