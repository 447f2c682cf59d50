package ssh

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// The starts of the names of the files that this package makes in the folder.
const (
	AgentPrefix  = "agents/stint-agent-"
	UploadPrefix = "uploads/stint-part-"
)

// smallUpload fits in the window that a request starts with, so it takes one round trip.
const smallUpload = 240 << 10

// Put implements [storage.Store]. Large content is sent while it is read. It also goes to the
// local disk, so that its upload can resume after a cut.
func (s *Store) Put(ctx context.Context, name string, content io.Reader) error {
	if seeker, ok := content.(io.ReadSeeker); ok {
		return s.PutMode(ctx, name, seeker, 0o666)
	}
	if s.host.Name == "" {
		return s.Do(ctx, func(login *Login) error { return login.Put(ctx, name, content) })
	}
	start, err := io.ReadAll(io.LimitReader(content, smallUpload))
	if err != nil {
		return err
	}
	if len(start) < smallUpload {
		return s.PutMode(ctx, name, bytes.NewReader(start), 0o600)
	}
	stream, _ := content.(parts.Expected)
	return s.upload(ctx, name, io.MultiReader(bytes.NewReader(start), content), stream.Size, 0o600)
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

// upload sends content of about expectedSize through ssh. It appears under name only when it is whole and has
// been checked. Each byte is written at its own offset, so those that a cut connection still delivers do no harm.
func (s *Store) upload(ctx context.Context, name string, content io.Reader, expectedSize int64, mode fs.FileMode) error {
	progress := s.host.Uploads.Begin(expectedSize)
	defer progress.End()
	spool, err := startSpool(s.host.SpoolDir, content, progress.Expect)
	if err != nil {
		return err
	}
	defer spool.close()
	part := newPart(name)
	isResumed := false
	if expectedSize >= resumableUpload {
		isResumed, err = Call(ctx, s, func(login *Login) (bool, error) { return login.takeOverPart(ctx, name, part), nil })
		if err != nil {
			return err
		}
	}
	err = s.send(ctx, spool, progress, part, name, mode, isResumed)
	// The earlier upload may have held other bytes, since an archive has the times of its files.
	if err != nil && isResumed && ctx.Err() == nil && !errors.Is(err, job.ErrUnavailable) {
		return s.send(ctx, spool, progress, newPart(name), name, mode, false)
	}
	return err
}

// send writes the spool to part, and then gives that the name. isRepeat means that part may hold the start already.
func (s *Store) send(ctx context.Context, spool *spool, progress *meter.Upload, part, name string, mode fs.FileMode, isRepeat bool) (err error) {
	sent := int64(0)
	tellOfCut := sync.OnceFunc(func() { s.host.Notify("the connection to " + s.host.Name + " was cut during an upload; trying again") })
	send := func(login *Login) error {
		if isRepeat {
			entry, err := login.Stat(ctx, part)
			if errors.Is(err, fs.ErrNotExist) {
				// The reply to the commit may have been lost.
				if done, err := storage.Exists(ctx, login, name); done || err != nil {
					return err
				}
			} else if err != nil {
				return err
			}
			sent = entry.Size
		}
		isRepeat = true
		rest := remote.Watched(spool.from(sent), func(taken int64) { progress.Reach(sent + taken) })
		if err := login.WriteAt(ctx, part, sent, rest, mode); err != nil {
			if errors.Is(err, job.ErrUnavailable) {
				tellOfCut()
			}
			return err
		}
		size, sum := spool.summary()
		progress.Reach(size)
		return login.client.Commit(ctx, part, name, size, sum)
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
	if s.host.Name == "" {
		return s.PutMode(ctx, agent.Name, f, 0o700)
	}
	return s.upload(ctx, agent.Name, f, agent.size, 0o700)
}

// sendFirstAgent writes the agent to the shell that waits for it. A write that fails shows in the read after it.
func (h *Host) sendFirstAgent(ssh *process, content io.Reader, size int64) {
	progress := h.Uploads.Begin(size)
	defer progress.End()
	_, _ = io.Copy(progress.Writer(ssh), content)
	_, _ = ssh.output.Peek(1)
}
