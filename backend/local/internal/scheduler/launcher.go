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
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/protocol/plan"
)

// No process can raise its hard limits or lower its niceness. So a scheduler that was started under
// `ulimit` or `nice` cannot give a job the limits of a less restricted shell. A command in such a shell
// starts a second scheduler. If that one's limits are looser in every way, it replaces the first.
// Otherwise it becomes a launcher, which starts agents for the first scheduler and decides nothing.

const (
	// A launcher has a lock and a socket in the scheduler's folder. They are named relative
	// to that working directory, because the whole path could be too long for a socket.
	launcherPrefix = "deputy-"
	socketSuffix   = ".socket"
	// launcherTimeout is how long a launcher may take to start, or to answer.
	launcherTimeout = 10 * time.Second
	// launcherPoll is how often to look for one that is starting.
	launcherPoll = 20 * time.Millisecond
)

// writeHolder writes two lines in a lock file: this process's ID, and the loosest limits that it can give.
func writeHolder(lock *os.File) {
	ceiling, _ := json.Marshal(limits.Ceiling())
	_ = lock.Truncate(0)
	_, _ = fmt.Fprintf(lock, "%d\n%s\n", os.Getpid(), ceiling) // if this fails, others assume that it can give any limits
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

// takeOver is [takeLock], but first tells the running scheduler to exit if this one's limits are strictly looser.
func takeOver(ctx context.Context, f jobdb.Folder) (*os.File, error) {
	deadline := time.Now().Add(launcherTimeout / 2)
	for {
		lock, err := takeLock(ctx, f)
		if lock != nil || err != nil || Covers(f) || time.Now().After(deadline) {
			return lock, err
		}
		theirs, _ := holderCeiling(lockPath(f))
		if !limits.Ceiling().Covers(theirs) {
			return nil, nil
		}
		tell(f, messageExit)
		time.Sleep(launcherPoll)
	}
}

// Covers reports whether the running scheduler can give a job any limits that this process can.
func Covers(f jobdb.Folder) bool { return holderCovers(lockPath(f), limits.Ceiling()) }

// runLauncher starts agents for the scheduler, for as long as a job needs that.
func runLauncher(ctx context.Context, f jobdb.Folder, self string) error {
	ceiling := limits.Ceiling()
	name := fmt.Sprintf("%s%.6x", launcherPrefix, sha256.Sum256(fmt.Append(nil, ceiling)))
	// A launcher that starts while this one exits finds the lock taken. So check again after releasing it.
	for needsLauncher(ctx, f, ceiling) {
		lock, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return ignore.Missing(err)
		}
		if locked, err := tryLock(lock); !locked {
			return errors.Join(err, lock.Close())
		}
		writeHolder(lock)
		_ = os.Remove(name + socketSuffix) // an earlier launcher may have left it
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name + socketSuffix})
		if err != nil {
			return errors.Join(err, lock.Close())
		}
		listener.SetUnlinkOnClose(false)
		for needsLauncher(ctx, f, ceiling) && !isDeleted(lock) {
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

// needsLauncher reports whether a waiting or running job has limits that ceiling covers and
// the scheduler does not. On a full disk it cannot tell, and assumes so.
func needsLauncher(ctx context.Context, f jobdb.Folder, ceiling limits.Limits) bool {
	db, err := jobdb.Open(ctx, f)
	if err != nil {
		return jobdb.IsDiskFull(err)
	}
	defer db.Close()
	plans, err := jobdb.Read(ctx, db, (*jobdb.Tx).LivePlans)
	return jobdb.IsDiskFull(err) || slices.ContainsFunc(plans, func(p *plan.Plan) bool {
		wanted := p.Site.Limits
		return wanted != nil && ceiling.Covers(*wanted) && !holderCovers(lockPath(f), *wanted)
	})
}

// serveScheduler receives an agent's standard error and its command, and starts it. It answers with the error's text, or "".
func serveScheduler(conn *net.UnixConn, f jobdb.Folder, self string) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(launcherTimeout))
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
		// A scheduler must record the agent's end. An agent starts one only if its parent has died.
		_, _ = process.Wait()
		if Listening(f) {
			return
		}
		if err := Start(f, self); err != nil {
			log.Print(err)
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

// dialLauncher connects to a launcher, if the job needs one and there is one.
func (s *scheduler) dialLauncher(r activeJob) *net.UnixConn {
	if s.covers(r) {
		return nil
	}
	sockets, _ := filepath.Glob(launcherPrefix + "*" + socketSuffix)
	for _, socket := range sockets {
		if holderCovers(strings.TrimSuffix(socket, socketSuffix), *r.plan.Site.Limits) {
			if conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}); err == nil {
				return conn
			}
		}
	}
	return nil
}

func (s *scheduler) covers(r activeJob) bool {
	return r.plan.Site.Limits == nil || s.limits().Covers(*r.plan.Site.Limits)
}

// awaitsLauncher reports whether the launcher that a job needs may still be starting.
func (s *scheduler) awaitsLauncher(r activeJob) bool {
	if s.covers(r) || r.Stop != nil || time.Since(r.QueuedAt()) > launcherTimeout {
		return false
	}
	conn := s.dialLauncher(r)
	if conn != nil {
		conn.Close()
	}
	return conn == nil
}

// startThrough has a launcher start an agent.
func startThrough(launcher *net.UnixConn, command agentCommand, stderr *os.File) error {
	defer launcher.Close()
	_ = launcher.SetDeadline(time.Now().Add(launcherTimeout))
	_, _, err := launcher.WriteMsgUnix([]byte{0}, unix.UnixRights(int(stderr.Fd())), nil)
	if err == nil {
		err = json.NewEncoder(launcher).Encode(command)
	}
	var refusal string
	if err == nil {
		err = json.NewDecoder(launcher).Decode(&refusal)
	}
	if err == nil && refusal != "" {
		return errors.New(refusal)
	}
	return err
}
