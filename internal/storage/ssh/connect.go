package ssh

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// Host says how to reach a folder.
type Host struct {
	// Name is the machine, as ssh takes it. If it is empty, the machine is this one.
	Name string
	// Folder starts with / or ~/. It is made if it is missing.
	Folder string
	// Command, if set, replaces "ssh" and may add options to it.
	Command []string
	// KeepConnection is how long an idle connection stays open for the next command.
	KeepConnection time.Duration
	// SpoolDir is a local folder for large files that are being uploaded.
	SpoolDir string
	Programs driver.Programs
	Logger   *slog.Logger
	// CheckLocal, if set, can refuse this machine before the folder is made on it.
	CheckLocal func() error
}

// Folders are made in the folder, and are closed to other users even where it is not.
var Folders = []string{"agents", "uploads", "bundles", "jobs", "cache"}

// remoteCommand is the only text that a shell on the host is ever given. Whatever varies
// reaches it as lines of input. It holds no quote, backslash, ! or line break of its own, so that
// csh and fish pass it on as sh does. It makes the folder, takes the agent if that is missing,
// and becomes the agent's server. A login shell is used since many sites put their programs on the PATH there.
const remoteCommand = `bash -lc 'IFS= read -r root && cd && mkdir -p -m 700 -- "$root" && cd -- "$root" && ` +
	`mkdir -p -m 700 agents uploads bundles jobs cache || exit; ` +
	`[ -O agents ] || { echo "$PWD belongs to another user" >&2; exit 1; }; ` +
	`echo; echo "stint-login $(uname -m) $(id -u) $PWD"; read -r agent size || exit; ` +
	`if [ -x "$agent" ]; then echo "stint-agent present"; else echo "stint-agent wanted"; part=uploads/stint-part-$$-$RANDOM; ` +
	`head -c "$size" >"$part" && [ "$(wc -c <"$part")" -eq "$size" ] && chmod 700 "$part" && mv -f "$part" "$agent" || { rm -f "$part"; exit 1; }; fi; ` +
	`exec "$agent" serve "$PWD"'`

func (h *Host) connect(ctx context.Context) (*Login, error) {
	if h.Name == "" {
		return h.openLocal()
	}
	h.Logger.DebugContext(ctx, "connecting", "host", h.Name)
	ssh, err := start(h.sshCommand(ctx))
	if err != nil {
		return nil, job.Errorf(job.ErrUnsupported, "cannot run ssh, which is needed to reach %s: %w", h.Name, err)
	}
	stopKill := context.AfterFunc(ctx, ssh.kill)
	defer stopKill()
	login, err := h.greet(ssh)
	if err == nil {
		return login, nil
	}
	ssh.Close()
	stderr := ssh.stderr.String()
	outputEnded := errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !outputEnded:
		return nil, err
	case ssh.cmd.ProcessState.ExitCode() != sshFailure && ssh.cmd.ProcessState.Exited():
		return nil, job.Errorf(job.ErrInvalid, "cannot use %s on %s: %s (check the target's storage)", h.Folder, h.Name, stderr)
	case slices.ContainsFunc(sshRefusals, func(refusal string) bool { return strings.Contains(stderr, refusal) }):
		return nil, job.Errorf(job.ErrForbidden, "cannot log in to %s: %s (check that `ssh %[1]s` works)", h.Name, stderr)
	}
	return nil, job.Errorf(job.ErrUnavailable, "cannot reach %s: %s (check that `ssh %[1]s` works)", h.Name, stderr)
}

func (h *Host) openLocal() (*Login, error) {
	if h.CheckLocal != nil {
		if err := h.CheckLocal(); err != nil {
			return nil, err
		}
	}
	root := filepath.Clean(h.Folder)
	if rest, ok := strings.CutPrefix(root, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		root = filepath.Join(home, rest)
	}
	for _, dir := range Folders {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o700); err != nil {
			return nil, fmt.Errorf("making the target's storage: %w", err)
		}
	}
	return &Login{Machine: remote.NewLocal(root), Root: root, Arch: runtime.GOARCH, UID: strconv.Itoa(os.Getuid())}, nil
}

// sshFailure is the exit code by which ssh tells its own failure from the command's.
const sshFailure = 255

// sshRefusals are not tried again, since repeated failures get an account locked.
var sshRefusals = []string{"Permission denied", "Host key verification failed", "authentication failures", "Bad configuration"}

// greet is this side of remoteCommand.
func (h *Host) greet(ssh *process) (*Login, error) {
	root := path.Clean(h.Folder)
	if rest, ok := strings.CutPrefix(root, "~/"); ok {
		root = "./" + rest
	}
	_, _ = fmt.Fprintln(ssh, root) // a write that fails shows in the read after it
	line, err := remote.ReadMarked(ssh.output, "stint-login ")
	if err != nil {
		return nil, err
	}
	machine, rest, _ := strings.Cut(line, " ")
	login := &Login{Arch: map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine]}
	login.UID, login.Root, _ = strings.Cut(rest, " ")
	if login.Arch == "" {
		return nil, job.Errorf(job.ErrUnsupported, "%s is a %s machine, and stint's agent is built for x86_64 and aarch64", h.Name, machine)
	}
	agent, err := h.findAgent(login.Arch)
	if err != nil {
		return nil, err
	}
	content, err := os.Open(agent.file)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	_, _ = fmt.Fprintln(ssh, agent.Name, agent.size)
	line, err = remote.ReadMarked(ssh.output, "stint-agent ")
	if err != nil {
		return nil, err
	}
	if line == "wanted" {
		_, _ = io.Copy(ssh, content)
	}
	// Nothing more may be sent until the agent speaks, or head could swallow it.
	if _, err := ssh.output.Peek(1); err != nil {
		return nil, err
	}
	login.client = remote.NewClient(ssh)
	login.Machine = login.client
	return login, nil
}

// sshCommand adds to the user's configuration only what that leaves unset.
func (h *Host) sshCommand(ctx context.Context) []string {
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
		if !strings.Contains(config, "\ncontrolpath ") {
			options = append(options, h.sharingOptions(out)...)
		}
	}
	return slices.Concat(ssh, options, []string{"-T", "--", h.Name, remoteCommand})
}

// sharingOptions returns the options that keep the connection for later commands, which then ask for no second factor.
func (h *Host) sharingOptions(config []byte) []string {
	// A socket's path must be short, and on a local disk.
	dir := "/tmp/stint-ssh-" + strconv.Itoa(os.Getuid())
	if h.KeepConnection < time.Second || !isPrivateFolder(dir) {
		return nil
	}
	return []string{
		"-o", "ControlMaster=auto",
		"-o", fmt.Sprintf("ControlPath=%s/%.10x", dir, sha256.Sum256(config)),
		"-o", fmt.Sprintf("ControlPersist=%d", int(h.KeepConnection.Seconds())),
	}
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

func (p *process) Close() error {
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
	return nil
}
