package supervise

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/process/limits"
)

// DefaultPath is where programs are looked for when the environment has no PATH.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// lookPath finds a program as a shell would, in the command's own environment and folder.
func lookPath(c Command) (string, error) {
	name := c.Argv[0]
	inDir := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		// Not Join: a name that leads through a link and back out is not its cleaned form.
		return c.Dir + "/" + path
	}
	if strings.Contains(name, "/") {
		if _, err := os.Stat(inDir(name)); errors.Is(err, os.ErrNotExist) {
			return "", launch.NotFound("%s: no such file or directory", name)
		}
		return inDir(name), nil
	}
	var notExecutable string
	for _, dir := range filepath.SplitList(cmp.Or(c.Env["PATH"], DefaultPath)) {
		path := inDir(filepath.Join(dir, name))
		info, err := os.Stat(path)
		switch {
		case err != nil || info.IsDir():
		case info.Mode()&0o111 != 0:
			return path, nil
		default:
			notExecutable = cmp.Or(notExecutable, path)
		}
	}
	if notExecutable != "" {
		return notExecutable, nil
	}
	return "", launch.NotFound("%s: command not found", name)
}

// A starter does what [syscall.ForkExec] does.
type starter func(program string, argv []string, attr *syscall.ProcAttr) (pid int, err error)

func forkExec(start starter, program string, argv []string, attr *syscall.ProcAttr) (int, error) {
	pid, err := start(program, argv, attr)
	// Another process that forked while the file was being unpacked may hold it open for a moment.
	for try := 0; errors.Is(err, syscall.ETXTBSY) && try < 20; try++ {
		time.Sleep(10 * time.Millisecond)
		pid, err = start(program, argv, attr)
	}
	if err == nil {
		return pid, nil
	}
	line := firstLine(program)
	interpreter, isScript := bytes.CutPrefix(line, []byte("#!"))
	switch {
	case errors.Is(err, syscall.ENOEXEC) && !isScript && bytes.IndexByte(line, 0) < 0:
		return start("/bin/sh", append([]string{"sh", program}, argv[1:]...), attr)
	case errors.Is(err, syscall.ENOENT) && isScript && bytes.HasSuffix(line, []byte("\r")):
		return 0, launch.NotFound("%s: bad interpreter %q: the file has Windows line endings", argv[0], interpreter)
	case errors.Is(err, syscall.ENOENT) && isScript:
		return 0, launch.NotFound("%s: bad interpreter %q: no such file or directory", argv[0], interpreter)
	case errors.Is(err, syscall.ENOENT) && line != nil:
		return 0, launch.NotFound("%s: its dynamic loader is missing: it was built for another system", argv[0])
	}
	return 0, &launch.ExitError{Code: launch.ExitCannotRun, Message: fmt.Sprintf("%s: %v", argv[0], err)}
}

func firstLine(path string) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, 256))
	line, _, _ := bytes.Cut(head, []byte("\n"))
	return line
}

// Detach starts a program that is to outlive this one, in a new session and with no open file.
func Detach(argv, environ []string) error {
	program, err := lookPath(Command{Argv: argv, Env: envvars.Parse(environ), Dir: "/"})
	if err != nil {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	_, err = forkExec(syscall.ForkExec, program, argv, &syscall.ProcAttr{
		Dir: "/", Env: environ, Files: []uintptr{null.Fd(), null.Fd(), null.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	return err
}

// A job's limits must not bind the agent, and Go can set none between fork and
// exec. So a process with limits of its own starts as the agent, which sets them and becomes the program.

// LimitCommand is the agent's subcommand that runs [RunLimited].
const LimitCommand = "__limit"

// reportFD is where that subcommand reports. It is closed when the program has started.
const reportFD = 3

type limitReport struct {
	Unmet []string      `json:"unmet,omitempty"`
	Errno syscall.Errno `json:"errno,omitempty"`
}

// RunLimited takes LIMITS PROGRAM ARGV..., and returns only if the program cannot be run.
func RunLimited(_ context.Context, args []string) int {
	var l limits.Limits
	if len(args) < 3 || json.Unmarshal([]byte(args[0]), &l) != nil {
		fmt.Fprintln(os.Stderr, "stint: this subcommand is for the agent's own use, and takes limits and a command")
		return launch.ExitCannotRun
	}
	syscall.CloseOnExec(reportFD)
	report := json.NewEncoder(os.NewFile(reportFD, "report"))
	environ := os.Environ()
	runtime.LockOSThread() // on Linux each thread has its own niceness
	if unmet := l.Apply(); unmet != nil {
		_ = report.Encode(limitReport{Unmet: unmet}) // fails only if the agent is gone
	}
	errno, _ := syscall.Exec(args[1], args[2:], environ).(syscall.Errno) //nolint:errorlint // it is never wrapped
	_ = report.Encode(limitReport{Errno: errno})
	return launch.ExitCannotRun
}

// limitedStarter returns a [starter] that gives the program limits, and stores the names of those that it could not.
func limitedStarter(l limits.Limits, unmet *[]string) starter {
	return func(program string, argv []string, attr *syscall.ProcAttr) (int, error) {
		agent, err := os.Executable()
		if err != nil {
			return 0, err
		}
		encoded, _ := json.Marshal(l) // plain data
		reports, theirs, err := os.Pipe()
		if err != nil {
			return 0, err
		}
		defer reports.Close()
		withReport := *attr
		withReport.Files = append(slices.Clip(attr.Files), theirs.Fd())
		pid, err := syscall.ForkExec(agent, append([]string{agent, LimitCommand, string(encoded), program}, argv...), &withReport)
		theirs.Close()
		if err != nil {
			return 0, fmt.Errorf("starting %s: %v", agent, err) //nolint:errorlint // the program is not at fault
		}
		var report limitReport
		for decoder := json.NewDecoder(reports); decoder.Decode(&report) == nil; {
			*unmet = report.Unmet
		}
		if report.Errno != 0 {
			_, _ = syscall.Wait4(pid, nil, 0, nil) // it may have been reaped
			return 0, report.Errno
		}
		return pid, nil
	}
}
