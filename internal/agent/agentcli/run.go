package agentcli

import (
	"context"
	"flag"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/agent"
	"github.com/stintml/stint/internal/agent/slurmbatch"
	"github.com/stintml/stint/internal/process/proc"
)

func runCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	var opts agent.Options
	id := &opts.Identity
	flags.StringVar(&opts.PlanFile, "plan", "", "")
	flags.IntVar(&id.Rank, "rank", 0, "")
	flags.IntVar(&id.Attempt, "attempt", 0, "")
	flags.IntVar(&id.Trial, "trial", 0, "")
	flags.IntVar(&id.Nodes, "nodes", 0, "")
	flags.StringVar(&opts.Token, "token", os.Getenv(proc.TokenVariable), "")
	flags.Func("gpus", "", func(list string) error {
		id.GPUs = append([]string{}, strings.FieldsFunc(list, func(r rune) bool { return r == ',' })...)
		return nil
	})
	flags.BoolFunc("more", "", func(string) error {
		opts.More = os.Stdin
		return nil
	})
	guarded := flags.Bool("guarded", false, "")
	if err := parse(&flags, args, 0); err != nil {
		return 0, err
	}
	if opts.PlanFile == "" || min(id.Rank, id.Attempt, id.Trial, id.Nodes) < 0 {
		return 0, usagef("--plan is needed, and no number may be negative")
	}

	var guard *os.File
	switch {
	case *guarded:
		syscall.CloseOnExec(agent.GuardFD)
		guard = os.NewFile(agent.GuardFD, "guard")
	// The first process of a container needs no guard: all the others end with it.
	case os.Getpid() != 1:
		return agent.Guard(ctx, opts, append([]string{"run", "--guarded"}, args...))
	}
	// The machine's memory and cores are the job's.
	debug.SetGCPercent(50)
	if runtime.GOMAXPROCS(0) > 4 {
		runtime.GOMAXPROCS(4)
	}
	return agent.Run(ctx, opts, guard)
}

func slurmBatchCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	planFile := flags.String("plan", "", "")
	if err := parse(&flags, args, anyNumber); err != nil {
		return 0, err
	}
	if *planFile == "" || flags.NArg() == 0 {
		return 0, usagef("--plan and the srun command are needed")
	}
	return slurmbatch.Run(ctx, *planFile, flags.Args())
}
