package ssh

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// The starts of the names of the files that this package makes in the folder.
const (
	AgentPrefix  = "agents/stint-agent-"
	UploadPrefix = "uploads/stint-part-"
)

// Put implements [storage.Store]. Content that can be read only once is
// first copied to the local disk, so that its upload can resume after a cut.
func (s *Store) Put(ctx context.Context, name string, content io.Reader) error {
	if seeker, ok := content.(io.ReadSeeker); ok {
		return s.PutMode(ctx, name, seeker, 0o666)
	}
	login, err := s.Login(ctx)
	if err != nil {
		return err
	}
	if login.client == nil {
		return login.Put(ctx, name, content)
	}
	if err := os.MkdirAll(s.host.SpoolDir, 0o700); err != nil {
		return err
	}
	spool, err := os.CreateTemp(s.host.SpoolDir, "upload-")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	size, err := io.Copy(spool, content)
	if err != nil {
		return err
	}
	return s.upload(ctx, name, spool, size, 0o600)
}

// PutMode writes all of a small file, and starts again after a cut.
func (s *Store) PutMode(ctx context.Context, name string, content io.ReadSeeker, mode fs.FileMode) error {
	return s.Do(ctx, func(login *Login) error {
		if _, err := content.Seek(0, io.SeekStart); err != nil {
			return err
		}
		return login.PutMode(ctx, name, content, mode)
	})
}

// upload sends a file, which appears under name only when it is whole. Each byte is written
// at its own offset, so those that a cut connection still delivers do no harm.
func (s *Store) upload(ctx context.Context, name string, content io.ReaderAt, size int64, mode fs.FileMode) (err error) {
	part := UploadPrefix + rand.Text()
	sent := int64(0)
	send := func(login *Login) error {
		entry, err := login.Stat(ctx, part)
		if errors.Is(err, fs.ErrNotExist) {
			// The reply to the rename may have been lost.
			if done, err := storage.Exists(ctx, login, name); done || err != nil {
				return err
			}
		} else if err != nil {
			return err
		}
		sent = entry.Size
		if err := login.WriteAt(ctx, part, sent, io.NewSectionReader(content, sent, size-sent), mode); err != nil {
			return err
		}
		return login.Rename(ctx, part, name)
	}
	// It goes on for as long as it makes progress.
	for before := int64(-1); sent > before; {
		before = sent
		err = s.Do(ctx, send)
		if !errors.Is(err, job.ErrUnavailable) {
			break
		}
	}
	return err
}

// Agent is an installed build of stint-agent.
type Agent struct {
	// Name is its place in the folder, which differs for each build.
	Name string
	file string
	size int64
}

// FindAgent returns the agent for Linux machines of an architecture.
func (s *Store) FindAgent(arch string) (Agent, error) { return s.host.findAgent(arch) }

func (h *Host) findAgent(arch string) (Agent, error) {
	file, err := h.Programs.Agent("linux", arch)
	if err != nil {
		return Agent{}, err
	}
	f, err := os.Open(file)
	if err != nil {
		return Agent{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Agent{}, err
	}
	// The first page holds Go's build ID. Hashing all of the file would slow every command.
	sum := sha256.New()
	fmt.Fprintln(sum, info.Size(), info.ModTime().Unix())
	_, err = io.Copy(sum, io.LimitReader(f, 8<<10))
	return Agent{Name: fmt.Sprintf("%s%s-%.8x", AgentPrefix, arch, sum.Sum(nil)), file: file, size: info.Size()}, err
}

// PutAgent uploads an agent, unless it is there already.
func (s *Store) PutAgent(ctx context.Context, agent Agent) error {
	if present, err := storage.Exists(ctx, s, agent.Name); present || err != nil {
		return err
	}
	f, err := os.Open(agent.file)
	if err != nil {
		return err
	}
	defer f.Close()
	return s.upload(ctx, agent.Name, f, agent.size, 0o700)
}
