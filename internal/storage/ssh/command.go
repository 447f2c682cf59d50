package ssh

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/storage/remote"
)

// sshCommand adds to the user's configuration only what that leaves unset. socket is that of the shared connection, if one is set up.
func (h *Host) sshCommand(ctx context.Context) (argv []string, socket string) {
	ssh := h.Command
	if len(ssh) == 0 {
		ssh = []string{"ssh"}
	}
	var options []string
	// -G prints the configuration that applies, and connects to nothing.
	args := slices.Concat(ssh[1:], []string{"-G", "--", h.Name})
	out, err := exec.CommandContext(ctx, ssh[0], args...).Output()
	if err == nil {
		config := "\n" + string(out)
		// Forwarded ports or a command, set up for logging in, would be in the way.
		options = []string{"-o", "ClearAllForwardings=yes"}
		if strings.Contains(config, "\nremotecommand ") {
			options = append(options, "-o", "RemoteCommand=none")
		}
		if strings.Contains(config, "\nserveraliveinterval 0\n") {
			options = append(options, "-o", "ServerAliveInterval=15")
		}
		if strings.Contains(config, "\nconnecttimeout none\n") {
			options = append(options, "-o", "ConnectTimeout=30")
		}
		if _, rest, isShared := strings.Cut(config, "\ncontrolpath "); isShared {
			socket, _, _ = strings.Cut(rest, "\n")
		} else if socket = h.ownSocket(out); socket != "" {
			persist := strconv.Itoa(int(h.KeepConnection.Seconds()))
			options = append(options, "-o", "ControlMaster=auto", "-o", "ControlPath="+socket, "-o", "ControlPersist="+persist)
		}
	}
	return slices.Concat(ssh, options, []string{"-T", "--", h.Name, remoteCommand}), socket
}

// ownSocket returns where to keep the connection for later commands, which then ask for no second factor. It returns "" for nowhere.
func (h *Host) ownSocket(config []byte) string {
	// A socket's path must be short, and on a local disk.
	dir := "/tmp/stint-ssh-" + strconv.Itoa(os.Getuid())
	if h.KeepConnection < time.Second || !isPrivateFolder(dir) {
		return ""
	}
	return fmt.Sprintf("%s/%.10x", dir, sha256.Sum256(config))
}

// isPrivateFolder makes dir, and checks that nobody else could have put a socket in it.
func isPrivateFolder(dir string) bool {
	_ = os.Mkdir(dir, 0o700)
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() || info.Mode().Perm() != 0o700 {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Getuid()
}

// process is a running ssh, as a pipe. It asks for passwords on the terminal itself.
type process struct {
	io.WriteCloser
	cmd    *exec.Cmd
	stdout *os.File
	output *bufio.Reader
	stderr remote.Tail
	exited chan struct{}
	close  sync.Once
	// pastProfile is set once the shell on the host has begun the handshake.
	pastProfile bool
}

func start(argv []string) (*process, error) {
	// It outlives the call that needed it first.
	p := &process{cmd: exec.CommandContext(context.Background(), argv[0], argv[1:]...), exited: make(chan struct{})}
	stdout, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p.cmd.Stdout = theirs
	p.cmd.Stderr = &p.stderr
	// A shared connection's master may hold on to standard error.
	p.cmd.WaitDelay = 200 * time.Millisecond
	p.WriteCloser, err = p.cmd.StdinPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, stdout.Close())
	}
	p.stdout = stdout
	p.output = bufio.NewReader(stdout)
	go func() {
		_ = p.cmd.Wait() // read from ProcessState
		close(p.exited)
		// The master holds the other end too, and may not know yet that the session is over.
		_ = stdout.SetReadDeadline(time.Now().Add(time.Second))
	}()
	return p, nil
}

func (p *process) Read(b []byte) (int, error) { return p.output.Read(b) }

func (p *process) kill() { _ = p.cmd.Process.Kill() }

// Close does not wait for ssh, which takes a round trip to exit. It exits by itself once its input has ended.
func (p *process) Close() error {
	p.WriteCloser.Close()
	go p.end()
	return nil
}

// end closes ssh's input and waits for it to exit.
func (p *process) end() {
	p.close.Do(func() {
		p.WriteCloser.Close()
		select {
		case <-p.exited:
		case <-time.After(time.Second):
			p.kill()
			<-p.exited
		}
		p.stdout.Close()
	})
}
