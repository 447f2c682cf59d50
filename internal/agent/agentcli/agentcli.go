// Package agentcli is the command line of stint-agent.
package agentcli

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/agent"
	"github.com/stintml/stint/internal/agent/batchscript"
	"github.com/stintml/stint/internal/agent/framework"
	"github.com/stintml/stint/internal/agent/keeper"
	"github.com/stintml/stint/internal/agent/slurmbatch"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

const usage = `stint-agent runs inside every stint job. It is started by stint, not by hand.

  run --plan FILE [--rank N] [--attempt N] [--trial N] [--nodes N] [--token TEXT] [--gpus LIST] [--sentry VARIABLE] [--more]
                                    run one replica of a job; with --more, then ask
                                    on standard input for further trials of its sweep
  exec AGENT [--tty] [-- CMD...]    run a command or a shell in the job's folder and environment
  attach AGENT [--tty]              join an interactive job's terminal
  stop AGENT [--reason WORD] [--message TEXT]
                                    stop the job, with its grace period
  scale AGENT WORKERS               set the size of an elastic job
  sync AGENT                        bring the mirror up to date
  release AGENT                     mark the results as pulled, which ends lingering
  connect AGENT                     carry one of the above over standard input and output
  dial PORT                         join standard input and output to a port of this machine
  serve ROOT                        serve a folder over standard input and output
  prepare --plan FILE               build the job's environment before the job is queued
  keep JOB                          get the pods on a lost Kubernetes node replaced
  slurm-batch --plan FILE -- SRUN...
                                    be the batch step of a job on Slurm
  version                           print the protocol's version

AGENT is --root DIR --job ID [--replica NAME].
`

const exitUsage = 2

// A command returns its exit code, which with an error may be left at 0.
type command func(ctx context.Context, args []string) (int, error)

var commands = map[string]command{
	"run":               runCommand,
	"exec":              execCommand,
	"attach":            attachCommand,
	"stop":              stopCommand,
	"scale":             scaleCommand,
	"sync":              syncCommand,
	"release":           releaseCommand,
	"connect":           connectCommand,
	"dial":              dialCommand,
	"serve":             serveCommand,
	"prepare":           prepareCommand,
	"keep":              keepCommand,
	"slurm-batch":       slurmBatchCommand,
	agent.SentryCommand: orphansCommand,
	"version":           printing(plan.Protocol + "\n"),
	"help":              printing(usage),
	"-h":                printing(usage),
	"--help":            printing(usage),
}

// Main runs stint-agent and returns its exit code.
func Main(args []string) int {
	if standIn := batchscript.StandIns[filepath.Base(os.Args[0])]; standIn != nil {
		return standIn(context.Background(), args)
	}
	if len(args) == 0 {
		fmt.Fprint(os.Stderr, usage)
		return exitUsage
	}
	if helper := framework.Commands[args[0]]; helper != nil {
		return helper(context.Background(), args[1:])
	}
	run := commands[args[0]]
	if run == nil {
		fmt.Fprintf(os.Stderr, "stint-agent: unknown command %q: see stint-agent help\n", args[0])
		return exitUsage
	}
	code, err := run(context.Background(), args[1:])
	switch {
	case err == nil:
		return code
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
		return 0
	case errors.As(err, new(usageError)):
		fmt.Fprintf(os.Stderr, "stint-agent %s: %v: see stint-agent help\n", args[0], err)
		return exitUsage
	}
	fmt.Fprintf(os.Stderr, "stint-agent: %v\n", err)
	return cmp.Or(code, job.ExitStint)
}

func printing(text string) command {
	return func(context.Context, []string) (int, error) {
		_, err := io.WriteString(os.Stdout, text)
		return 0, err
	}
}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// anyNumber lets parse accept any number of operands.
const anyNumber = -1

func parse(flags *flag.FlagSet, args []string, operands int) error {
	flags.SetOutput(io.Discard)
	if err := flags.Parse(args); err != nil {
		return usageError{err}
	}
	if operands != anyNumber && flags.NArg() != operands {
		return usagef("it takes %d arguments after its flags, not %d", operands, flags.NArg())
	}
	return nil
}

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
	sentryVariable := flags.String("sentry", "", "")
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
		return agent.Guard(ctx, opts, append([]string{"run", "--guarded"}, args...), *sentryVariable)
	}
	// The machine's memory and cores are the job's.
	debug.SetGCPercent(50)
	if runtime.GOMAXPROCS(0) > 4 {
		runtime.GOMAXPROCS(4)
	}
	return agent.Run(ctx, opts, guard)
}

func prepareCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	planFile := flags.String("plan", "", "")
	if err := parse(&flags, args, 0); err != nil {
		return 0, err
	}
	if *planFile == "" {
		return 0, usagef("--plan is needed")
	}
	// The submitter may go away, and the build must then remove what it has made.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	return 0, agent.BuildAhead(ctx, *planFile, os.Stdout)
}

func keepCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	if err := parse(&flags, args, 1); err != nil {
		return 0, err
	}
	return 0, keeper.Run(ctx, flags.Arg(0), os.Stderr)
}

func orphansCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	inner := flags.Int("inner", 0, "")
	if err := parse(&flags, args, 2); err != nil {
		return 0, err
	}
	return 0, agent.EndOrphans(ctx, *inner, flags.Arg(0), flags.Arg(1))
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
	code, err := slurmbatch.Run(ctx, *planFile, flags.Args())
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		code = slurmjob.ExitStorageFull
	}
	return code, err
}
