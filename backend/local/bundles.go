package local

import (
	"bufio"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const (
	draftPrefix = "draft-"
	// draftLife is how long a bundle that is being packed may go unwritten before it is taken for abandoned.
	draftLife = time.Hour
)

var errCollected = errors.New("the bundle was collected")

func (d *localDriver) hasBundle(digest string) bool {
	_, err := os.Stat(d.folder.Path(jobdir.Bundle(digest)))
	return err == nil
}

func (s *submission) storeBundles(ctx context.Context) error {
	for _, digest := range s.req.Code.Digests() {
		if s.hasBundle(digest) {
			continue
		}
		i := slices.IndexFunc(s.req.Bundles, func(b driver.Bundle) bool { return b.Digest == digest && b.Pack != nil })
		if i < 0 {
			return job.Errorf(job.ErrNotFound, "the snapshot of job %s is gone: submit it again from its folder", s.req.RetryOf)
		}
		if err := s.storeBundle(ctx, s.req.Bundles[i]); err != nil {
			return err
		}
	}
	return nil
}

func (s *submission) storeBundle(ctx context.Context, bundle driver.Bundle) error {
	draft, err := os.CreateTemp(s.folder.Path(jobdir.BundlesDir), draftPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	buffered := bufio.NewWriterSize(draft, 256<<10)
	if err := bundle.Pack(ctx, buffered); err != nil {
		return err
	}
	// Later jobs trust a bundle by its name, so a crash must not leave half of one.
	if err := errors.Join(buffered.Flush(), draft.Sync()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), s.folder.Path(jobdir.Bundle(bundle.Digest)))
}

func (s *submission) useBundles(tx *ledger.Tx) error {
	for _, digest := range s.req.Code.Digests() {
		if !s.hasBundle(digest) {
			return errCollected
		}
		if err := tx.AddUse(s.req.Spec.ID, ledger.UsesBundle, digest); err != nil {
			return err
		}
	}
	return nil
}

func (d *localDriver) Delete(ctx context.Context, id string) error {
	var members []*ledger.Entry
	check := func(tx *ledger.Tx, e *ledger.Entry) (err error) {
		if !e.State.Final() {
			return job.Errorf(job.ErrState, "job %s is %s: cancel it first", id, e.State)
		}
		if members, err = tx.Members(e); err != nil {
			return err
		}
		return refuseIfResumed(tx, id)
	}
	if err := d.viewJob(ctx, id, check); err != nil {
		return err
	}
	// The files go first, which makes room on a full disk. If this is cut short the job can be removed again.
	for _, e := range members {
		if err := d.tree.Remove(ctx, jobdir.Job(e.ID)); err != nil {
			return err
		}
	}
	if err := d.tree.Remove(ctx, jobdir.Job(id)); err != nil {
		return err
	}
	var bundles []string
	err := d.withJob(ctx, id, (*ledger.Ledger).Update, func(tx *ledger.Tx, e *ledger.Entry) (err error) {
		if err = check(tx, e); err == nil {
			bundles, err = tx.Remove(id)
		}
		return err
	})
	if err != nil || len(bundles) == 0 {
		return err
	}
	l, err := d.ledger(ctx)
	if err != nil {
		return err
	}
	return d.collect(ctx, l, bundles, nil)
}

func refuseIfResumed(tx *ledger.Tx, id string) error {
	users, err := tx.Users(ledger.UsesCheckpoints, id)
	for _, user := range users {
		if e, err := tx.Get(user); err == nil && !e.State.Final() {
			return job.Errorf(job.ErrState, "job %s resumes from the checkpoints of %s: wait for it to end, or cancel it", user, id)
		}
	}
	return err
}

func (d *localDriver) Collect(ctx context.Context) error {
	l, err := d.ledger(ctx)
	if errors.Is(err, errNoLedger) {
		return nil
	} else if err != nil {
		return err
	}
	bundles, errBundles := os.ReadDir(d.folder.Path(jobdir.BundlesDir))
	ids, errPrivate := d.tree.Children(ctx, ledger.PrivateDir)
	if err := errors.Join(errBundles, errPrivate); err != nil {
		return err
	}
	var digests []string
	for _, file := range bundles {
		if digest, _, _ := strings.Cut(file.Name(), "."); path.Base(jobdir.Bundle(digest)) == file.Name() {
			digests = append(digests, digest)
		} else if info, err := file.Info(); err == nil && strings.HasPrefix(file.Name(), draftPrefix) && time.Since(info.ModTime()) > draftLife {
			_ = os.Remove(d.folder.Path(jobdir.BundlesDir, file.Name())) // the next collection tries again
		}
	}
	return errors.Join(d.collect(ctx, l, digests, ids), d.collectAgents(ctx, l))
}

// collect removes those of the bundles and private files that no job needs. Submits
// claim both under the same lock, so none is taken from under one.
func (d *localDriver) collect(ctx context.Context, l *ledger.Ledger, digests, ids []string) error {
	return l.Add(ctx, func(tx *ledger.Tx) error {
		var unused []string
		for _, digest := range digests {
			if used, err := tx.InUse(ledger.UsesBundle, digest); err != nil {
				return err
			} else if !used {
				unused = append(unused, d.folder.Path(jobdir.Bundle(digest)))
			}
		}
		for _, id := range ids {
			if e, err := tx.Get(id); errors.Is(err, job.ErrNotFound) || err == nil && e.State.Final() {
				unused = append(unused, d.folder.PrivateFile(id))
			} else if err != nil {
				return err
			}
		}
		return removeAll(unused)
	})
}

// collectAgents removes the files of agents whose scheduler was killed as it tidied up.
func (d *localDriver) collectAgents(ctx context.Context, l *ledger.Ledger) error {
	// Listed first: a file is made only after its token is in the ledger.
	tokens, err := d.tree.Children(ctx, ledger.AgentsDir)
	if err != nil || len(tokens) == 0 {
		return err
	}
	return l.View(ctx, func(tx *ledger.Tx) error {
		live, err := tx.Live()
		if err != nil {
			return err
		}
		var unused []string
		for _, token := range tokens {
			if !slices.ContainsFunc(live, func(e *ledger.Entry) bool {
				return e.Run != nil && slices.ContainsFunc(e.Run.Agents, func(a ledger.Agent) bool { return a.Token == token })
			}) {
				unused = append(unused, d.folder.Path(ledger.AgentsDir, token))
			}
		}
		return removeAll(unused)
	})
}

func removeAll(paths []string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
