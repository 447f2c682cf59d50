package scheduler

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/process/limits"
)

// No process can raise its hard limits or lower its niceness again. So a scheduler that was started
// under `ulimit` or `nice` cannot give a job the limits of a freer shell. That shell then starts a
// second scheduler. If it is freer in every way, it replaces the first. Otherwise it stays as the
// first one's deputy: it starts the agents of the jobs that need it, and decides nothing.

const (
	// A deputy has a lock and a socket in the scheduler's folder, which is the working directory
	// of both. The whole path could be too long for a socket's name.
	deputyPrefix = "deputy-"
	socketSuffix = ".socket"
	// deputyPatience is how long a deputy may take to start, or to answer.
	deputyPatience = 10 * time.Second
	// deputyPoll is how often to look for one that is starting.
	deputyPoll = 20 * time.Millisecond
)

// publish writes in a lock file who holds it: a process number for people, and then its ceiling.
func publish(lock *os.File) {
	ceiling, _ := json.Marshal(limits.Ceiling())
	_ = lock.Truncate(0)
	_, _ = fmt.Fprintf(lock, "%d\n%s\n", os.Getpid(), ceiling) // on a full disk it is taken to cover everyone
}

// holderCovers reports whether the holder of a lock can give a job the limits.
func holderCovers(lock string, wanted limits.Limits) bool {
	ceiling, known := holderCeiling(lock)
	return !known || ceiling.Covers(wanted)
}

func holderCeiling(lock string) (ceiling limits.Limits, known bool) {
	data, _ := os.ReadFile(lock)
	_, text, _ := bytes.Cut(data, []byte("\n"))
	known = json.Unmarshal(text, &ceiling) == nil
	return ceiling, known
}

// takeOver is [takeLock], which also replaces a scheduler that can do less than this one, and nothing more.
func takeOver(ctx context.Context, f ledger.Folder) (*os.File, error) {
	for deadline := time.Now().Add(deputyPatience / 2); ; time.Sleep(deputyPoll) {
		lock, err := takeLock(ctx, f)
		if lock != nil || err != nil || Covers(f) || time.Now().After(deadline) {
			return lock, err
		}
		if theirs, _ := holderCeiling(f.Path(ledger.SchedulerDir, lockFile)); !limits.Ceiling().Covers(theirs) {
			return nil, nil
		}
		tell(f, wordLeave)
	}
}

// Covers reports whether the scheduler that runs can give a job any limits that this process can.
func Covers(f ledger.Folder) bool {
	return holderCovers(f.Path(ledger.SchedulerDir, lockFile), limits.Ceiling())
}

// deputize starts agents for the scheduler, for as long as a job needs that.
func deputize(ctx context.Context, f ledger.Folder, self string) error {
	ceiling := limits.Ceiling()
	name := fmt.Sprintf("%s%.6x", deputyPrefix, sha256.Sum256(fmt.Append(nil, ceiling)))
	needed := func() bool {
		found, err := needsDeputy(ctx, f, ceiling)
		return found || ledger.IsDiskFull(err)
	}
	// One that comes while this one leaves finds the lock taken, so this one looks again afterwards.
	for needed() {
		lock, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return unlessMissing(err)
		}
		if locked, err := tryLock(lock); !locked {
			return errors.Join(err, lock.Close())
		}
		publish(lock)
		_ = os.Remove(name + socketSuffix) // its predecessor's, if there was one
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name + socketSuffix})
		if err != nil {
			return errors.Join(err, lock.Close())
		}
		listener.SetUnlinkOnClose(false)
		for needed() && !unlinked(lock) {
			_ = listener.SetDeadline(time.Now().Add(idleTime))
			for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
				serveScheduler(conn, f, self)
			}
		}
		listener.Close()
		lock.Close()
	}
	return nil
}

// needsDeputy reports whether a job that waits or runs has limits within ceiling, and beyond the scheduler's.
func needsDeputy(ctx context.Context, f ledger.Folder, ceiling limits.Limits) (found bool, _ error) {
	l, err := ledger.Open(ctx, f)
	if err != nil {
		return false, err
	}
	defer l.Close()
	err = l.View(ctx, func(tx *ledger.Tx) error {
		plans, err := tx.LivePlans()
		for _, p := range plans {
			if wanted := p.Site.Limits; wanted != nil && ceiling.Covers(*wanted) {
				found = found || !holderCovers(f.Path(ledger.SchedulerDir, lockFile), *wanted)
			}
		}
		return err
	})
	return found, err
}

// serveScheduler takes an agent's standard error and then its command, and answers with why it could not be started, if so.
func serveScheduler(conn *net.UnixConn, f ledger.Folder, self string) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(deputyPatience))
	stderr, err := receiveFile(conn)
	if err != nil {
		return // the scheduler only asked whether anyone listens
	}
	defer stderr.Close()
	var command agentCommand
	if json.NewDecoder(conn).Decode(&command) != nil {
		return
	}
	process, err := command.start(nil, stderr)
	if err != nil {
		_ = json.NewEncoder(conn).Encode(err.Error())
		return
	}
	_ = json.NewEncoder(conn).Encode("")
	go func() {
		// An agent leaves it to its parent to see that there is a scheduler.
		if _, _ = process.Wait(); !Listening(f) {
			if err := Start(f, self); err != nil {
				log.Print(err)
			}
		}
	}()
}

func receiveFile(conn *net.UnixConn) (*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(err, fs.ErrInvalid)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "stderr"), nil
}

// deputyFor connects to a deputy, if the run needs one and there is one.
func (s *scheduler) deputyFor(r run) *net.UnixConn {
	if s.covers(r) {
		return nil
	}
	sockets, _ := filepath.Glob(deputyPrefix + "*" + socketSuffix)
	for _, socket := range sockets {
		if holderCovers(strings.TrimSuffix(socket, socketSuffix), *r.plan.Site.Limits) {
			if conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}); err == nil {
				return conn
			}
		}
	}
	return nil
}

func (s *scheduler) covers(r run) bool {
	return r.plan.Site.Limits == nil || s.limits().Covers(*r.plan.Site.Limits)
}

// awaitsDeputy reports whether the deputy that a run needs may still be starting.
func (s *scheduler) awaitsDeputy(r run) bool {
	if s.covers(r) || r.Stop != nil || time.Since(r.QueuedAt()) > deputyPatience {
		return false
	}
	conn := s.deputyFor(r)
	if conn != nil {
		conn.Close()
	}
	return conn == nil
}

// delegate has a deputy start an agent.
func delegate(deputy *net.UnixConn, command agentCommand, stderr *os.File) error {
	defer deputy.Close()
	_ = deputy.SetDeadline(time.Now().Add(deputyPatience))
	_, _, err := deputy.WriteMsgUnix([]byte{0}, unix.UnixRights(int(stderr.Fd())), nil)
	if err == nil {
		err = json.NewEncoder(deputy).Encode(command)
	}
	var refusal string
	if err == nil {
		err = json.NewDecoder(deputy).Decode(&refusal)
	}
	if err == nil && refusal != "" {
		return errors.New(refusal)
	}
	return err
}
