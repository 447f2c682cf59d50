package framework

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/stintml/stint/internal/agent/rsh"
)

// exitSSH is what ssh exits with when it fails itself.
const exitSSH = 255

// peers is what `stint-agent __ssh` knows of the job's nodes.
type peers struct {
	// Addresses maps the names that the launcher uses to HOST:PORT.
	Addresses map[string]string
	Key       []byte
	Timeout   time.Duration
}

func runSSH(ctx context.Context, args []string) int {
	var p peers
	if err := loadArgument(args, &p); err != nil {
		return fail(exitSSH, err)
	}
	name, text, err := rsh.ParseArgs(args[1:])
	if err != nil {
		return fail(exitSSH, fmt.Errorf("the job's stand-in for ssh: %w", err))
	}
	address, ok := p.Addresses[name]
	if !ok {
		return fail(exitSSH, fmt.Errorf("%s is not one of the job's nodes: take them from the file that STINT_HOSTFILE names", name))
	}
	code, err := rsh.Run(ctx, address, p.Key, rsh.Command{Text: text, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Timeout: p.Timeout})
	if err != nil {
		return fail(exitSSH, err)
	}
	return code
}
