package framework

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/stintml/stint/internal/agent/batchscript"
	"github.com/stintml/stint/internal/agent/deps"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	workerCommand    = "__worker"
	hostCommand      = "__host"
	sshCommand       = "__ssh"
	awaitCommand     = "__await"
	enterCommand     = "__enter"
	containedCommand = "__contained"
)

// Commands are the agent's subcommands that launchers and steps call back.
// Each handles signals by itself, and returns an exit code.
var Commands = map[string]func(ctx context.Context, args []string) int{
	batchscript.SaveCommand: batchscript.LetTasksSave,
	runtimes.BuildCommand:   runtimes.BuildInside,
	deps.ShimCommand:        deps.RunShim,
	runtimes.EnvCommand:     runtimes.PrintEnv,
	isolate.MountCommand:    isolate.MountAndWait,
	supervise.LimitCommand:  supervise.RunLimited,
	plan.DismissCommand:     runDismiss,
	workerCommand:           runWorker,
	hostCommand:             runHost,
	sshCommand:              runSSH,
	awaitCommand:            runAwait,
	enterCommand:            runEnter,
	containedCommand:        runContained,
}

// fail reports the error of a subcommand, and returns its exit code.
func fail(code int, err error) int {
	fmt.Fprintf(os.Stderr, "stint: %v\n", err)
	return code
}

func loadArgument(args []string, value any) error {
	if len(args) == 0 {
		return errors.New("this subcommand is for the agent's own use, and takes a file")
	}
	return launch.ReadJSON(args[0], value)
}

func saveJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return launch.WriteFile(path, data, 0o600)
}

// execProgram finds a program, waits for ready, and then replaces this process with the program. It returns only if it fails.
func execProgram(argv []string, ready func() error) int {
	program, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return fail(launch.ExitNotFound, err)
	}
	if err := ready(); err != nil {
		return fail(job.ExitStint, err)
	}
	return fail(launch.ExitCannotRun, syscall.Exec(program, argv, os.Environ()))
}
