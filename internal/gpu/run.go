package gpu

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"
)

// reply is what a driver's tool printed on both its streams, and its exit code.
type reply struct {
	Output string
	Code   int
}

// ErrHangs means that the driver did not answer in time.
var ErrHangs = errors.New("does not answer")

// maxStuck is how many calls may be left behind in the kernel before no further one is made.
const maxStuck = 3

var stuck atomic.Int32

// abandonable returns when ctx ends, whatever call does. No signal ends a call that is stuck in a GPU's driver.
func abandonable[T any](ctx context.Context, name string, call func() (T, error)) (result T, _ error) {
	hangs := fmt.Errorf("%s %w", name, ErrHangs)
	if stuck.Load() >= maxStuck {
		return result, hangs
	}
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = call()
	}()
	select {
	case <-done:
		if ctx.Err() == nil {
			return value, err
		}
	case <-ctx.Done():
		go countWhileStuck(done)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return result, ctx.Err()
	}
	return result, hangs
}

// killTime is how long a program that was killed may take to go.
const killTime = time.Second

func countWhileStuck(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(2 * killTime):
		stuck.Add(1)
		<-done
		stuck.Add(-1)
	}
}

// run returns an error only if the program gave no answer. With a nil env it has that of this process.
func run(ctx context.Context, env []string, program string, args ...string) (reply, error) {
	return abandonable(ctx, filepath.Base(program), func() (reply, error) {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Env = env
		cmd.WaitDelay = killTime
		output, err := cmd.CombinedOutput()
		if cmd.ProcessState == nil {
			return reply{}, err
		}
		return reply{Output: string(output), Code: cmd.ProcessState.ExitCode()}, nil
	})
}

func lookPath(program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		return ""
	}
	return path
}
