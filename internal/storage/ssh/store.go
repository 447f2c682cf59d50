// Package ssh reaches a folder, and the machine that holds it, through the user's own ssh.
// It sends stint-agent there and talks to `stint-agent serve`. With no host, the machine is this one.
package ssh

import (
	"context"
	"errors"
	"io"
	"path"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// Login is one connection to the machine. Once it is cut, every call gives [job.ErrUnavailable].
type Login struct {
	remote.Machine
	// Root is the folder's absolute path there.
	Root string
	Arch string
	UID  string
	// client is nil when the machine is this one.
	client *remote.Client
}

// Store is the folder. All calls share one connection, and a call that is cut is repeated on a new one.
type Store struct {
	host    Host
	lock    *semaphore.Weighted
	current *Login
	// failure is why the last try to connect failed, at failedAt.
	failure  error
	failedAt time.Time
}

// NewStore returns a host's folder. It connects when it is first used.
func NewStore(host Host) *Store {
	return &Store{host: host, lock: semaphore.NewWeighted(1)}
}

// Login returns the connection, for a call that must not be repeated.
func (s *Store) Login(ctx context.Context) (*Login, error) {
	asked := time.Now()
	if err := s.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.lock.Release(1)
	isCut := s.current != nil && s.current.client != nil && s.current.client.Closed()
	if s.current == nil || isCut {
		// Calls that waited for one try share its failure. A login for each could get the account locked.
		if s.failedAt.After(asked) {
			return nil, s.failure
		}
		login, err := s.host.connect(ctx)
		if err != nil && ctx.Err() == nil {
			s.failure = err
			s.failedAt = time.Now()
		}
		if err != nil {
			return nil, err
		}
		s.current = login
	}
	return s.current, nil
}

// Close ends the connection.
func (s *Store) Close() error {
	_ = s.lock.Acquire(context.Background(), 1) // only a context can make it fail
	defer s.lock.Release(1)
	if s.current == nil || s.current.client == nil {
		return nil
	}
	return s.current.client.Close()
}

// Do makes a call that is safe to repeat, and repeats it for a while if it gives [job.ErrUnavailable].
// A host that cannot be reached in the first place is not tried again.
func (s *Store) Do(ctx context.Context, call func(*Login) error) error {
	const patience = 20 * time.Second
	login, err := s.Login(ctx)
	if err != nil {
		return err
	}
	pauses := backoff.Pauses{First: 200 * time.Millisecond, Longest: 8 * time.Second}
	var deadline time.Time
	for {
		started := time.Now()
		if err == nil {
			err = call(login)
		}
		// A try that lasted longer than any timeout was making progress, as an upload does.
		if deadline.IsZero() || time.Since(started) > 3*time.Minute {
			deadline = time.Now().Add(patience)
		}
		if !errors.Is(err, job.ErrUnavailable) || time.Now().After(deadline) {
			return err
		}
		if err := pauses.Wait(ctx); err != nil {
			return err
		}
		login, err = s.Login(ctx)
	}
}

// Call is [Store.Do] for a call with a result.
func Call[T any](ctx context.Context, s *Store, call func(*Login) (T, error)) (value T, err error) {
	err = s.Do(ctx, func(login *Login) (err error) {
		value, err = call(login)
		return err
	})
	return value, err
}

// Stat implements [storage.Store].
func (s *Store) Stat(ctx context.Context, name string) (storage.Entry, error) {
	return Call(ctx, s, func(login *Login) (storage.Entry, error) { return login.Stat(ctx, name) })
}

// List implements [storage.Store].
func (s *Store) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	return Call(ctx, s, func(login *Login) ([]storage.Entry, error) { return login.List(ctx, dir) })
}

// Children implements [storage.Store].
func (s *Store) Children(ctx context.Context, dir string) ([]string, error) {
	return Call(ctx, s, func(login *Login) ([]string, error) { return login.Children(ctx, dir) })
}

// Open implements [storage.Store]. A cut while the file is being read is an error.
func (s *Store) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	return Call(ctx, s, func(login *Login) (io.ReadCloser, error) { return login.Open(ctx, name, offset) })
}

// OpenCopy implements [storage.Copier]. It is not repeated after a cut, since its caller has many files open and resumes them itself.
func (s *Store) OpenCopy(ctx context.Context, name string, offset, size int64) (io.ReadCloser, error) {
	login, err := s.Login(ctx)
	if err != nil {
		return nil, err
	}
	return storage.ForCopy(login.Machine, size).Open(ctx, name, offset)
}

// Parallel is for [storage.Parallel].
func (s *Store) Parallel() int {
	if s.host.Name == "" {
		return storage.ParallelOnDisk
	}
	return storage.ParallelInPipe
}

// Remove implements [storage.Store].
func (s *Store) Remove(ctx context.Context, name string) error {
	return s.Do(ctx, func(login *Login) error { return login.Remove(ctx, name) })
}

// Rename moves a file or a folder. If its reply was lost, the second try finds that from is missing.
func (s *Store) Rename(ctx context.Context, from, to string) error {
	return s.Do(ctx, func(login *Login) error { return login.Rename(ctx, from, to) })
}

// Create writes a file that must be new. If its reply was lost, the second try finds that the file exists.
func (s *Store) Create(ctx context.Context, name string, data []byte) error {
	return s.Do(ctx, func(login *Login) error { return login.Create(ctx, name, data) })
}

// ReadGlob is [remote.Local.ReadGlob].
func (s *Store) ReadGlob(ctx context.Context, patterns ...string) (map[string][]byte, error) {
	return Call(ctx, s, func(login *Login) (map[string][]byte, error) { return login.ReadGlob(ctx, patterns...) })
}

// URI tells a user where a file is.
func (s *Store) URI(name string) string {
	if s.host.Name == "" {
		return path.Join(s.host.Folder, name)
	}
	return s.host.Name + ":" + path.Join(s.host.Folder, name)
}
