package slurm

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// uploadPrefix starts the name of an upload on its way.
const uploadPrefix = "stint-part-"

// uploadAll sends the agent and the bundles that the cluster lacks, and returns the agent's name there.
func (s *submission) uploadAll(ctx context.Context) (agent string, err error) {
	at, err := s.link.get(ctx)
	if err != nil {
		return "", err
	}
	file, agent, err := s.agentFor(cmp.Or(s.settings.Arch, at.arch))
	if err != nil {
		return "", err
	}
	if present, err := s.has(ctx, agent); err != nil {
		return "", err
	} else if !present {
		f, err := os.Open(file)
		if err != nil {
			return "", err
		}
		defer f.Close()
		if err := s.upload(ctx, agent, f, 0o700); err != nil {
			return "", err
		}
	}
	for _, bundle := range s.req.Bundles {
		if err := s.uploadBundle(ctx, at, bundle); err != nil {
			return "", err
		}
	}
	return agent, nil
}

func (c *cluster) has(ctx context.Context, name string) (bool, error) {
	return fetch(ctx, c, func(at *login) (bool, error) { return storage.Exists(ctx, at, name) })
}

func (s *submission) uploadBundle(ctx context.Context, at *login, bundle driver.Bundle) error {
	name := jobdir.Bundle(bundle.Digest)
	if present, err := s.has(ctx, name); present || err != nil {
		return err
	}
	if bundle.Pack == nil {
		return job.Errorf(job.ErrNotFound, "the code of %s is no longer in the storage: submit the job anew", s.req.RetryOf)
	}
	if at.client == nil {
		packed, w := io.Pipe()
		defer packed.Close()
		go func() { w.CloseWithError(bundle.Pack(ctx, w)) }()
		return at.Put(ctx, name, packed)
	}
	// Packed to disk first, so that after a cut the same bytes can be sent from where it fell.
	if err := os.MkdirAll(s.target.StateDir, 0o700); err != nil {
		return err
	}
	spool, err := os.CreateTemp(s.target.StateDir, "upload-")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := errors.Join(os.Remove(spool.Name()), bundle.Pack(ctx, spool)); err != nil {
		return err
	}
	return s.upload(ctx, name, spool, 0o600)
}

// upload sends a file, which appears under name only when it is whole. Each byte is written
// at its own offset, so those that a cut connection still delivers do no harm.
func (c *cluster) upload(ctx context.Context, name string, file *os.File, mode fs.FileMode) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	part := path.Join(slurmjob.UploadsDir, uploadPrefix+rand.Text())
	sent := int64(0)
	send := func(at *login) error {
		entry, err := at.Stat(ctx, part)
		if errors.Is(err, fs.ErrNotExist) {
			var renamed bool
			if renamed, err = storage.Exists(ctx, at, name); renamed {
				return nil
			}
		}
		if err != nil {
			return err
		}
		sent = entry.Size
		if err := at.WriteAt(ctx, part, sent, io.NewSectionReader(file, sent, info.Size()-sent), mode); err != nil {
			return err
		}
		return at.Rename(ctx, part, name)
	}
	// It goes on for as long as it gets further.
	for before := int64(-1); sent > before; {
		before = sent
		if err = c.link.persist(ctx, send); !errors.Is(err, job.ErrUnavailable) {
			break
		}
	}
	return err
}

// agentFor returns the local file of the agent for an architecture, and its name in the storage.
func (c *cluster) agentFor(arch string) (file, name string, err error) {
	if file, err = c.target.Programs.Agent("linux", arch); err != nil {
		return "", "", err
	}
	f, err := os.Open(file)
	if err != nil {
		return "", "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", "", err
	}
	// The first page holds Go's build ID. Hashing all of the file would slow every command.
	sum := sha256.New()
	fmt.Fprintln(sum, info.Size(), info.ModTime().Unix())
	if _, err := io.Copy(sum, io.LimitReader(f, 8<<10)); err != nil {
		return "", "", err
	}
	return file, path.Join(slurmjob.AgentsDir, fmt.Sprintf("stint-agent-%s-%.8x", arch, sum.Sum(nil))), nil
}
