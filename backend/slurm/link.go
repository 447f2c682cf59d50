package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// login is the machine that runs Slurm's commands, with the storage as its folder.
type login struct {
	remote.Machine
	// root is the storage's absolute path there.
	root, arch, uid string
	// client is nil when that machine is this one.
	client *remote.Client
}

// link holds the one connection that all calls share, and makes a new one after a cut.
type link struct {
	dial    func(context.Context) (*login, error)
	turn    turn
	current *login
}

// turn is a lock that a waiter can give up on.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }

func newLink(dial func(context.Context) (*login, error)) *link {
	return &link{dial: dial, turn: make(turn, 1)}
}

func (l *link) get(ctx context.Context) (*login, error) {
	if err := l.turn.take(ctx); err != nil {
		return nil, err
	}
	defer l.turn.give()
	if l.current == nil || l.current.client != nil && l.current.client.Closed() {
		fresh, err := l.dial(ctx)
		if err != nil {
			return nil, err
		}
		l.current = fresh
	}
	return l.current, nil
}

func (l *link) close() error {
	_ = l.turn.take(context.Background())
	defer l.turn.give()
	if l.current == nil || l.current.client == nil {
		return nil
	}
	return l.current.client.Close()
}

// persist runs do, which must be safe to repeat, again after a cut connection or a busy
// controller. A host that cannot be reached in the first place is not tried again.
func (l *link) persist(ctx context.Context, do func(*login) error) error {
	const patience, longestPause = 20 * time.Second, 8 * time.Second
	at, err := l.get(ctx)
	if err != nil {
		return err
	}
	var deadline time.Time
	for pause := 200 * time.Millisecond; ; pause = min(pause*2, longestPause) {
		started := time.Now()
		if err == nil {
			err = do(at)
		}
		if !errors.Is(err, job.ErrUnavailable) {
			return err
		}
		// A try that lasted longer than any timeout was getting somewhere, as an upload does.
		if deadline.IsZero() || time.Since(started) > 3*time.Minute {
			deadline = time.Now().Add(patience)
		}
		if time.Now().After(deadline) {
			return err
		}
		if err := backoff.Sleep(ctx, pause); err != nil {
			return err
		}
		at, err = l.get(ctx)
	}
}

// fetch is [link.persist] for a call with a result.
func fetch[T any](ctx context.Context, c *cluster, do func(*login) (T, error)) (value T, err error) {
	err = c.link.persist(ctx, func(at *login) (err error) {
		value, err = do(at)
		return err
	})
	return value, err
}

func (c *cluster) dial(ctx context.Context) (*login, error) {
	if c.settings.Host != "" {
		return c.dialSSH(ctx)
	}
	if _, err := exec.LookPath("sbatch"); err != nil {
		return nil, c.noSlurm("sbatch")
	}
	root := filepath.Clean(c.settings.Storage)
	if rest, ok := strings.CutPrefix(root, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		root = filepath.Join(home, rest)
	}
	for _, dir := range privateFolders {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o700); err != nil {
			return nil, fmt.Errorf("making the storage of target %q: %w", c.target.Name, err)
		}
	}
	return &login{Machine: remote.NewLocal(root), root: root, arch: runtime.GOARCH, uid: strconv.Itoa(os.Getuid())}, nil
}

// privateFolders are closed to other users, even where the storage itself is not.
var privateFolders = []string{slurmjob.AgentsDir, slurmjob.UploadsDir, jobdir.BundlesDir, jobdir.JobsDir}
