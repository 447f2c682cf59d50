package drivertest

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

func pullWhileRunning(f *fixture) {
	// The signal of a cancel is the one message that every backend can send to a job.
	j := f.submit(job.Spec{Command: job.Script(`later() {
	echo late > model; rm scratch; mv old new; rm file; mkdir file; echo 1 > file/a; rm -r folder; echo 2 > folder; exit 0
}
trap later TERM
mkdir folder; for name in model scratch old file folder/a; do echo early > $name; done
echo ready; while :; do sleep 0.1; done`)})
	f.awaitOutput(j, "ready")
	early := map[string]string{"model": "early\n", "scratch": "early\n", "old": "early\n", "file": "early\n", "folder/a": "early\n"}
	dir := f.TempDir()
	// A bucket gets a running job's files after a while.
	for !maps.Equal(f.filesIn(dir), early) {
		_, err := j.Pull(f.ctx, dir, stint.PullOptions{})
		f.check(err)
		f.check(backoff.Sleep(f.ctx, 200*time.Millisecond))
	}
	f.check(os.WriteFile(filepath.Join(dir, "notes"), []byte("mine"), 0o644))
	f.check(j.Cancel(f.ctx, "go on"))
	_, err := j.Wait(f.ctx)
	f.check(err)

	// Two pulls at once both complete.
	other := make(chan error)
	pull := func() error {
		_, err := j.Pull(f.ctx, dir, stint.PullOptions{})
		return err
	}
	go func() { other <- pull() }()
	f.check(errors.Join(pull(), <-other))
	f.wantFiles(f.filesIn(dir), map[string]string{"model": "late\n", "new": "early\n", "file/a": "1\n", "folder": "2\n", "notes": "mine"})
}

func unreadableFiles(f *fixture) {
	j := f.submit(job.Spec{Command: job.Script(`for top in . "$STINT_CHECKPOINT_DIR"; do
	(cd "$top"; mkdir -p shut/in; echo 1 > shut/in/a; echo 2 > b; chmod 0 shut/in/a shut/in shut b)
done`)})
	f.wantEnd(j, job.Succeeded, 0)
	want := map[string]string{"shut/in/a": "1\n", "b": "2\n"}
	f.wantPull(j, stint.PullOptions{Checkpoints: true}, want)
	f.wantPull(j, stint.PullOptions{}, want)
}

// filesIn returns the content of each file in a local folder.
func (f *fixture) filesIn(dir string) map[string]string {
	f.Helper()
	files := map[string]string{}
	f.check(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}
