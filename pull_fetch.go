package stint

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/stintml/stint/internal/client/fetch"
	"github.com/stintml/stint/job"
)

// fetch makes dir hold files, which [Job.Files] listed with these options after status was read.
// It is also called with no files, since the job may have deleted what an earlier pull brought.
// It sets pulled.Conflicts, and corrects the counts for the files that a running job changed meanwhile.
func (j *Job) fetch(ctx context.Context, dir string, status *job.Status, files []job.File, options PullOptions, pulled *Pulled) error {
	if len(files) > 0 {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	} else if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil
	}
	var done atomic.Int64
	report := j.progress("pulling")
	total := pulled.Bytes
	defer report(total, total)
	folder, err := fetch.Open(ctx, dir, fetch.Options{
		RecordsDir: filepath.Join(j.paths.StateDir, "pulled"),
		Force:      options.Force,
		OnBytes:    func(n int64) { report(min(done.Add(n), total), total) },
		OnWait:     func() { j.notifyf("waiting for another pull into %s to end", dir) },
	})
	if err != nil {
		return err
	}
	defer folder.Close()
	hasCopies := folder.HasCopies()
	if len(files) == 0 && !hasCopies {
		return nil
	}
	source := &pullSource{job: j, options: options, running: !status.State.Final() || status.Unconfirmed != nil}
	if source.running || hasCopies {
		if err := source.index(ctx, files); err != nil {
			return err
		}
	}
	results, err := folder.Fill(ctx, source, files)
	if err != nil {
		return err
	}
	return j.reportFetched(results, pulled)
}

// reportFetched counts the files, and says what became of each one that did not simply arrive.
func (j *Job) reportFetched(results []fetch.Result, pulled *Pulled) error {
	pulled.Files = 0
	pulled.Bytes = 0
	var denied []fetch.Result
	for _, result := range results {
		name := result.File.Path
		switch result.Outcome {
		case fetch.Vanished:
			continue
		case fetch.Changing:
			j.notifyf("left out %q: the job kept changing it while it was read, so pull again later", name)
			continue
		case fetch.Partial:
			j.notifyf("the job is still writing %q: the copy holds only what it had so far", name)
		case fetch.Unsafe:
			j.notifyf("left out %q: it leads outside the results", name)
			continue
		case fetch.LastCopy:
			j.notifyf("kept the earlier copy of %q: it may be the last of that version", name)
			pulled.Conflicts = append(pulled.Conflicts, name)
		case fetch.Differs:
			pulled.Conflicts = append(pulled.Conflicts, name)
		case fetch.Denied:
			denied = append(denied, result)
		}
		pulled.Files++
		pulled.Bytes += result.File.Size
	}
	if len(denied) == 0 {
		return nil
	}
	return job.Errorf(job.ErrForbidden, "fetched all but %d file(s), such as %s (%w): change the permissions, and pull again",
		len(denied), denied[0].File.Path, denied[0].Err)
}
