package framework

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/job"
)

// runEnter takes PIDFILE COMMAND..., and runs it inside a container with the
// environment of the job's own command, which no file or engine was given.
func runEnter(_ context.Context, args []string) int {
	if len(args) < 2 {
		return fail(job.ExitStint, errors.New("this subcommand is for the agent's own use, and takes a file and a command"))
	}
	var pid int
	if loadJSON(args[0], &pid) == nil {
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // It may have just ended.
		for name, value := range envvars.Parse(strings.Split(string(environ), "\x00")) {
			_ = os.Setenv(name, value)
		}
	}
	return execProgram(args[1:], func() error { return nil })
}
