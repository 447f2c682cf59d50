// Package remote reaches a folder, and the machine that holds it, over one byte
// pipe: the standard input and output of `stint-agent serve`, through ssh or exec.
package remote

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/storage"
)

// Machine is a folder and the machine that holds it: a [Local] or a [Client].
// The methods beyond those of a Store are as [storage.Dir] and [Local] describe them.
type Machine interface {
	storage.Store
	storage.Waiter
	PutMode(ctx context.Context, name string, content io.Reader, mode fs.FileMode) error
	Create(ctx context.Context, name string, data []byte) error
	WriteAt(ctx context.Context, name string, offset int64, content io.Reader, mode fs.FileMode) error
	Rename(ctx context.Context, from, to string) error
	ReadGlob(ctx context.Context, patterns ...string) (map[string][]byte, error)
	Run(ctx context.Context, command Command) (exitCode int, err error)
}

// Command is a program to run in a Machine's folder. No shell is involved.
type Command struct {
	Argv []string
	// Inherit, unless it is empty, names the only variables that are taken from the machine's environment.
	Inherit []string
	// Env holds further variables, as K=V.
	Env []string
	// Each stream may be nil. Run does not wait for Stdin to end.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Local is the Machine that this program runs on.
type Local struct{ *storage.Dir }

// NewLocal returns this machine, with root as its folder.
func NewLocal(root string) Local { return Local{storage.NewOwnDir(root)} }

// ReadGlob returns, by name, the content of the small files that match any of the patterns, whose
// elements are as for [path.Match]. It saves a round trip for each. What may not be read is left out.
func (l Local) ReadGlob(ctx context.Context, patterns ...string) (map[string][]byte, error) {
	files := map[string][]byte{}
	folders := map[string][]string{}
	var visit func(dir, pattern string) error
	visit = func(dir, pattern string) error {
		if pattern == "" {
			data, err := storage.ReadFile(ctx, l, dir)
			if err == nil {
				files[dir] = data
			}
			return ignore.Errors(err, fs.ErrNotExist, fs.ErrPermission)
		}
		element, rest, _ := strings.Cut(pattern, "/")
		if !strings.ContainsAny(element, `*?[\`) {
			return visit(path.Join(dir, element), rest)
		}
		children, listed := folders[dir]
		if !listed {
			var err error
			children, err = l.Children(ctx, dir)
			if ignore.Errors(err, fs.ErrNotExist, fs.ErrPermission) != nil {
				return err
			}
			folders[dir] = children
		}
		for _, child := range candidates(children, element) {
			matched, err := path.Match(element, child)
			if matched {
				err = visit(path.Join(dir, child), rest)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	for _, pattern := range patterns {
		if err := visit(".", pattern); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// candidates returns those of some sorted names that begin as a pattern does. A list asks for the
// trials of many sweeps, and matching each pattern against every trial would take quadratic time.
func candidates(sorted []string, pattern string) []string {
	prefix := pattern[:strings.IndexAny(pattern, `*?[\`)]
	first, _ := slices.BinarySearch(sorted, prefix)
	end := first
	for end < len(sorted) && strings.HasPrefix(sorted[end], prefix) {
		end++
	}
	return sorted[first:end]
}

// Run runs a command and returns its exit code, which is 128+N after signal N. When ctx ends the
// command is sent SIGTERM. A program that is not on the PATH gives [exec.ErrNotFound].
func (l Local) Run(ctx context.Context, command Command) (int, error) {
	if len(command.Argv) == 0 {
		return 0, errors.New("no command was given")
	}
	cmd := exec.CommandContext(ctx, command.Argv[0], command.Argv[1:]...)
	cmd.Dir = l.Root()
	cmd.Stdout = command.Stdout
	cmd.Stderr = command.Stderr
	// In a group of its own, it does not take the Ctrl-C that is meant for its caller.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	if len(command.Inherit) > 0 {
		cmd.Env = []string{"PWD=" + cmd.Dir}
	}
	for _, name := range command.Inherit {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Env = append(cmd.Environ(), command.Env...)
	if command.Stdin != nil {
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return 0, err
		}
		go func() {
			_, _ = io.Copy(stdin, command.Stdin)
			stdin.Close()
		}()
	}
	err := cmd.Run()
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return shell.ExitCode(exit.ProcessState), nil
	}
	return 0, err
}
