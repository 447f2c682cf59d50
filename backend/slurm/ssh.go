package slurm

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

const defaultKeepConnection = 10 * time.Minute

// remoteCommand is the only text that a shell on the login node is ever given. Whatever varies
// reaches it as lines of input. It holds no quote, backslash, ! or line break of its own, so that
// csh and fish pass it on as sh does. It makes the storage, takes the agent if that is missing,
// and becomes the agent's server. A login shell is used since many sites put Slurm on the PATH there.
const remoteCommand = `bash -lc 'IFS= read -r root && cd && mkdir -p -m 700 -- "$root" && cd -- "$root" && ` +
	`mkdir -p -m 700 agents uploads bundles jobs || exit; ` +
	`[ -O agents ] || { echo "$PWD belongs to another user" >&2; exit 1; }; ` +
	`echo; echo "stint-login $(uname -m) $(id -u) $PWD"; read -r agent size || exit; ` +
	`if [ -x "$agent" ]; then echo "stint-agent present"; else echo "stint-agent wanted"; part=uploads/stint-part-$$-$RANDOM; ` +
	`head -c "$size" >"$part" && [ "$(wc -c <"$part")" -eq "$size" ] && chmod 700 "$part" && mv -f "$part" "$agent" || { rm -f "$part"; exit 1; }; fi; ` +
	`exec "$agent" serve "$PWD"'`

func (c *cluster) dialSSH(ctx context.Context) (*login, error) {
	argv := c.sshCommand(ctx)
	c.target.Logger.DebugContext(ctx, "connecting", "host", c.settings.Host)
	process, err := startSSH(argv)
	if err != nil {
		return nil, job.Errorf(job.ErrUnsupported, "cannot run ssh, which target %q needs: %w", c.target.Name, err)
	}
	defer context.AfterFunc(ctx, process.kill)()
	at, err := c.greet(process)
	if err == nil {
		return at, nil
	}
	process.Close()
	words := process.stderr.String()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !isEnd(err):
		return nil, err
	case process.cmd.ProcessState.ExitCode() != sshFailure && process.cmd.ProcessState.Exited():
		return nil, job.Errorf(job.ErrInvalid, "cannot use %s on %s: %s (check the target's storage)", c.settings.Storage, c.settings.Host, words)
	case slices.ContainsFunc(sshRefusals, func(refusal string) bool { return strings.Contains(words, refusal) }):
		return nil, job.Errorf(job.ErrForbidden, "cannot log in to %s: %s (check that `ssh %[1]s` works)", c.settings.Host, words)
	}
	return nil, job.Errorf(job.ErrUnavailable, "cannot reach %s: %s (check that `ssh %[1]s` works)", c.settings.Host, words)
}

// sshFailure is the exit code by which ssh tells its own failure from the command's.
const sshFailure = 255

// sshRefusals are not tried again, since repeated failures get an account locked.
var sshRefusals = []string{"Permission denied", "Host key verification failed", "authentication failures", "Bad configuration"}

// greet is this side of remoteCommand.
func (c *cluster) greet(process *sshProcess) (*login, error) {
	root := path.Clean(c.settings.Storage)
	if rest, ok := strings.CutPrefix(root, "~/"); ok {
		root = "./" + rest
	}
	_, _ = fmt.Fprintln(process, root) // a write that fails shows in the read after it
	line, err := remote.ReadMarked(process.output, "stint-login ")
	if err != nil {
		return nil, err
	}
	machine, rest, _ := strings.Cut(line, " ")
	at := &login{arch: map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine]}
	at.uid, at.root, _ = strings.Cut(rest, " ")
	if at.arch == "" {
		return nil, job.Errorf(job.ErrUnsupported, "%s is a %s machine, and stint's agent is built for x86_64 and aarch64", c.settings.Host, machine)
	}
	file, name, err := c.agentFor(at.arch)
	if err != nil {
		return nil, err
	}
	agent, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer agent.Close()
	info, err := agent.Stat()
	if err != nil {
		return nil, err
	}
	_, _ = fmt.Fprintln(process, name, info.Size())
	if line, err = remote.ReadMarked(process.output, "stint-agent "); err != nil {
		return nil, err
	}
	if line == "wanted" {
		_, _ = io.Copy(process, agent)
	}
	// Nothing more may be sent until the agent speaks, or head could swallow it.
	if _, err := process.output.Peek(1); err != nil {
		return nil, err
	}
	at.client = remote.NewClient(process)
	at.Machine = at.client
	return at, nil
}

// sshCommand adds to the user's configuration only what that leaves unset.
func (c *cluster) sshCommand(ctx context.Context) []string {
	ssh := c.settings.SSH
	if len(ssh) == 0 {
		ssh = []string{"ssh"}
	}
	var options []string
	// -G prints the configuration that applies, and connects to nothing.
	if out, err := exec.CommandContext(ctx, ssh[0], slices.Concat(ssh[1:], []string{"-G", "--", c.settings.Host})...).Output(); err == nil {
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
			options = append(options, c.sharing(out)...)
		}
	}
	return slices.Concat(ssh, options, []string{"-T", "--", c.settings.Host, remoteCommand})
}

// sharing returns the options that keep the connection for later commands, which then ask for no second factor.
func (c *cluster) sharing(config []byte) []string {
	keep := defaultKeepConnection
	if c.settings.KeepConnection != nil {
		keep = c.settings.KeepConnection.Std()
	}
	// A socket's path must be short, and on a local disk.
	dir := "/tmp/stint-ssh-" + strconv.Itoa(os.Getuid())
	if keep < time.Second || !isPrivateFolder(dir) {
		return nil
	}
	return []string{
		"-o", "ControlMaster=auto",
		"-o", fmt.Sprintf("ControlPath=%s/%.10x", dir, sha256.Sum256(config)),
		"-o", fmt.Sprintf("ControlPersist=%d", int(keep.Seconds())),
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

// sshProcess is a running ssh, as a pipe. It asks for passwords on the terminal itself.
type sshProcess struct {
	io.WriteCloser
	cmd    *exec.Cmd
	stdout *os.File
	output *bufio.Reader
	stderr remote.Tail
	exited chan struct{}
	close  sync.Once
}

func startSSH(argv []string) (*sshProcess, error) {
	// It outlives the call that needed it first.
	p := &sshProcess{cmd: exec.CommandContext(context.Background(), argv[0], argv[1:]...), exited: make(chan struct{})}
	stdout, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	// A shared connection's master may hold on to standard error.
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = theirs, &p.stderr, 200*time.Millisecond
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

func (p *sshProcess) Read(b []byte) (int, error) { return p.output.Read(b) }

func (p *sshProcess) kill() { _ = p.cmd.Process.Kill() }

// isEnd reports whether err only says that ssh's output ended.
func isEnd(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded)
}

func (p *sshProcess) Close() error {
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
