package ssh

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/meter"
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
	Uploads  *meter.Uploads
	// Notify tells the user why connecting takes long.
	Notify func(message string)
	// CheckLocal, if set, can refuse this machine before the folder is made on it.
	CheckLocal func() error
}

// Folders are made in the folder, and are closed to other users even where it is not.
var Folders = []string{"agents", "uploads", "bundles", "jobs", "cache"}

// remoteCommand starts a login shell, since many sites put their programs on the PATH there. That reads [handshake] from
// its input, and so does any other shell that the user's profile puts in its place.
const remoteCommand = "echo " + shellMarker + "; exec bash -l"

const shellMarker = "stint-shell"

// handshake is the only script that a shell on the host is ever given. The folder follows it in base64, and then the agent's
// name for each of [architectures], so that no round trip is spent on asking. It holds no quote, backslash, ! or line break of its
// own, so that csh and fish pass it on as sh does. It makes the folder, takes the agent if that is missing, and becomes the agent's server.
const handshake = `exec bash -c 'root=$(base64 -d <<<"$1") && cd && mkdir -p -m 700 -- "$root" && cd -- "$root" && ` +
	`mkdir -p -m 700 agents uploads bundles jobs cache || exit ` + exitBadFolder + `; ` +
	`[ -O agents ] || { echo "$PWD belongs to another user" >&2; exit ` + exitBadFolder + `; }; ` +
	`machine=$(uname -m); case $machine in x86_64) agent=$2;; aarch64) agent=$3;; *) agent=` + noAgent + `;; esac; ` +
	`echo; echo "stint-login $machine $EUID $PWD"; ` +
	`if [ -f "$agent" ]; then echo "stint-agent present"; else echo "stint-agent wanted"; read -r size || exit; part=uploads/stint-part-$$-$RANDOM; ` +
	`head -c "$size" >"$part" && [ "$(wc -c <"$part")" -eq "$size" ] && chmod 700 "$part" && mv -f "$part" "$agent" || { rm -f "$part"; exit 1; }; fi; ` +
	`exec "$agent" serve "$PWD"' stint`

// architectures are those that the agent is built for, in the order in which [handshake] takes them.
var architectures = []string{"amd64", "arm64"}

// noAgent stands for an agent that is not installed here. It is never a file.
const noAgent = "."

// exitBadFolder tells the script's own failure from the end of a shell that never read it.
const exitBadFolder = "73"

// ExitCannotRun is a shell's exit code for a program that is there and that the system will not start.
const ExitCannotRun = 126

// ConnectAhead connects if the user's ssh has a connection open, since it then asks nothing on the terminal.
// It reports whether it did.
func (s *Store) ConnectAhead(ctx context.Context) (bool, error) {
	if s.host.Name == "" {
		return false, nil
	}
	_, socket := s.host.sshCommand(ctx)
	if _, err := os.Stat(socket); err != nil {
		return false, nil //nolint:nilerr // it connects when it is first used
	}
	_, err := s.Login(ctx)
	return err == nil, err
}

func (h *Host) connect(ctx context.Context) (*Login, error) {
	if h.Name == "" {
		return h.openLocal()
	}
	h.Logger.DebugContext(ctx, "connecting", "host", h.Name)
	argv, _ := h.sshCommand(ctx)
	ssh, err := start(argv)
	if err != nil {
		return nil, job.Errorf(job.ErrUnsupported, "cannot run ssh, which is needed to reach %s: %w", h.Name, err)
	}
	stopKill := context.AfterFunc(ctx, ssh.kill)
	defer stopKill()
	login, err := h.greet(ssh)
	if err == nil {
		return login, nil
	}
	ssh.end()
	stderr := ssh.stderr.String()
	outputEnded := errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded)
	code := ssh.cmd.ProcessState.ExitCode()
	commandEnded := code >= 0 && code != sshFailure
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !outputEnded:
		return nil, err
	case ssh.pastProfile && code == ExitCannotRun:
		return nil, errNoExec(h.Name + ":" + h.Folder)
	case commandEnded && !ssh.pastProfile && strconv.Itoa(code) != exitBadFolder:
		return nil, job.Errorf(job.ErrInvalid, "your login profile on %s ended its shell%s (%s)", h.Name, strings.TrimSuffix(": "+stderr, ": "), profileAdvice)
	case commandEnded:
		return nil, job.Errorf(job.ErrInvalid, "cannot use %s on %s: %s (check the target's storage)", h.Folder, h.Name, stderr)
	case slices.ContainsFunc(sshRefusals, func(refusal string) bool { return strings.Contains(stderr, refusal) }):
		return nil, job.Errorf(job.ErrForbidden, "cannot log in to %s: %s (check that `ssh %[1]s` works)", h.Name, stderr)
	}
	return nil, job.Errorf(job.ErrUnavailable, "cannot reach %s: %s (check that `ssh %[1]s` works)", h.Name, stderr)
}

func errNoExec(folder string) error {
	return job.Errorf(job.ErrInvalid, "no program may run from %s, because it is mounted with noexec: set the target's storage to another shared folder", folder)
}

// CheckRunsPrograms finds a folder that is mounted with noexec. Through ssh, the agent already runs from the folder.
func (l *Login) CheckRunsPrograms() error {
	if l.client != nil {
		return nil
	}
	probe := filepath.Join(l.Root, UploadPrefix+rand.Text())
	if err := os.WriteFile(probe, nil, 0o700); err != nil {
		return err
	}
	defer os.Remove(probe)
	if errors.Is(unix.Access(probe, unix.X_OK), fs.ErrPermission) {
		return errNoExec(l.Root)
	}
	return nil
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

// greet is this side of [handshake].
func (h *Host) greet(ssh *process) (*Login, error) {
	root := path.Clean(h.Folder)
	if rest, ok := strings.CutPrefix(root, "~/"); ok {
		root = "./" + rest
	}
	words := []string{handshake, base64.StdEncoding.EncodeToString([]byte(root))}
	agents := map[string]Agent{}
	missing := map[string]error{}
	for _, arch := range architectures {
		agents[arch], missing[arch] = h.findAgent(arch)
		words = append(words, cmp.Or(agents[arch].Name, noAgent))
	}
	_, _ = fmt.Fprintln(ssh, strings.Join(words, " ")) // a write that fails shows in the read after it
	line, err := h.awaitProfile(ssh)
	if err != nil {
		return nil, err
	}
	ssh.pastProfile = true
	machine, rest, _ := strings.Cut(line, " ")
	login := &Login{Arch: map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine]}
	login.UID, login.Root, _ = strings.Cut(rest, " ")
	if login.Arch == "" {
		return nil, job.Errorf(job.ErrUnsupported, "%s is a %s machine, and stint's agent is built for x86_64 and aarch64", h.Name, machine)
	}
	if err := missing[login.Arch]; err != nil {
		return nil, err
	}
	agent := agents[login.Arch]
	content, err := os.Open(agent.file)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	line, err = remote.ReadMarked(ssh.output, "stint-agent ")
	if err != nil {
		return nil, err
	}
	if line == "wanted" {
		_, _ = fmt.Fprintln(ssh, agent.size)
		h.sendFirstAgent(ssh, content, agent.size)
	}
	// Nothing more may be sent until the agent speaks, or head could swallow it.
	if _, err := ssh.output.Peek(1); err != nil {
		return nil, err
	}
	remote.Widen(ssh.stdout, ssh.WriteCloser)
	login.client = remote.NewClient(ssh)
	login.Machine = login.client
	return login, nil
}
