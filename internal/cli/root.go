// Package cli is the stint command: flags in, a call to the SDK, output.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/version"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/specfile/jobfile"
	"github.com/stintml/stint/job"
)

// Main runs the command line and returns its exit code.
func Main(backends []driver.Backend, args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks for a tidy end. A second must not have to wait for it.
	context.AfterFunc(ctx, stop)

	a := newApp(backends)
	defer a.close()
	root := a.rootCommand()
	root.SetArgs(shieldNegativeNumber(root, args))
	cmd, err := root.ExecuteContextC(ctx)
	return a.exitCode(ctx, cmd, err)
}

// Root returns the command tree, for generating references from.
func Root(backends []driver.Backend) *cobra.Command { return newApp(backends).rootCommand() }

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "stint",
		Short: "Run training jobs on this machine, Kubernetes, Slurm, AWS Batch or OCI",
		Long: `stint runs a training job wherever you have compute, from the folder you are in.
The code goes in, the logs stream, the results come back, and stint exits with the job's own code.

JOB is an ID, a unique prefix of one, or a name. ID.N is trial N of a sweep.`,
		Example: `  stint run -- python train.py
  stint run --on cluster --gpus 8 --nodes 4 --framework pytorch -- train.py --lr 1e-3`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          suggestCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if !slices.Contains(formats, a.format) {
				return usagef("unknown output format %q: use %s", a.format, strings.Join(formats, ", "))
			}
			a.parsed = true
			surviveClosedOutput(cmd)
			return nil
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.target, "on", "", "the `target` to use (default: the configured one, or local)")
	flags.StringVarP(&a.namespace, "namespace", "n", "", "the Kubernetes `namespace`")
	flags.StringVarP(&a.format, "output", "o", "table", "output `format`: table, wide, json or yaml")
	flags.BoolVar(&a.debug, "debug", false, "say what stint is doing, on standard error")
	completeFlag(root, "on", a.completeTargets)
	completeFlag(root, "output", oneOf(formats...))

	addGroup(root, "Run and follow",
		a.runCommand(), a.lsCommand(), a.getCommand(), a.logsCommand(), a.waitCommand(), a.whyCommand(), a.pullCommand(), a.execCommand())
	addGroup(root, "Change",
		a.cancelCommand(), a.rmCommand(), a.pruneCommand(), a.holdCommand(), a.releaseCommand(), a.retryCommand(), a.priorityCommand(), a.scaleCommand())
	addGroup(root, "Observe",
		a.queuesCommand(), a.topCommand(), a.openCommand(), a.uiCommand())
	addGroup(root, "Set up",
		a.initCommand(), a.doctorCommand(), a.targetCommand(), a.schemaCommand(), a.versionCommand())
	root.SetCompletionCommandGroupID("Set up")
	root.SetHelpCommandGroupID("Set up")
	root.SetHelpFunc(printHelp)
	root.SetFlagErrorFunc(suggestFlag)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// exit ends the command with a code and prints nothing more.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// exitWith is exit for any code, 0 included.
func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return exit(code)
}

// usageError is a wrong command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exitsAsJob marks the commands whose exit code is the job's, so their own failures need a different one.
const exitsAsJob = "exits-as-job"

// exitCode reports an error, and is the one place that maps errors to exit codes.
func (a *app) exitCode(ctx context.Context, cmd *cobra.Command, err error) int {
	var code exit
	switch {
	case err == nil:
		return 0
	case errors.As(err, &code):
		return int(code)
	case ctx.Err() != nil:
		return job.ExitCancelled
	case a.isClosedOutput(err):
		return exitClosedOutput
	}
	a.printError(err)
	wrongUsage := !a.parsed || errors.As(err, &usageError{})
	if wrongUsage {
		a.sayf("see `%s --help`", cmd.CommandPath())
	}
	switch {
	case cmd.Annotations[exitsAsJob] != "":
		return job.ExitStint
	case wrongUsage:
		return 2
	}
	return 1
}

// takes checks the number of arguments, and names them when it is wrong. A most of -1 is no limit.
func takes(what string, least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		tooMany := most >= 0 && len(args) > most
		if len(args) < least || tooMany {
			return usagef("%s takes %s", strings.TrimPrefix(cmd.CommandPath(), "stint "), what)
		}
		return nil
	}
}

var (
	noArgs   = takes("no arguments", 0, 0)
	someJobs = takes("one or more jobs: IDs or names", 1, -1)
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of a job file, for editors",
		Args:  noArgs,
		RunE: func(*cobra.Command, []string) error {
			schema := json.RawMessage(jobfile.Schema())
			return a.print(schema, func() error { return present.JSON(a.stdout, schema) })
		},
	}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print stint's version",
		Args:  noArgs,
		RunE: func(*cobra.Command, []string) error {
			info := struct {
				Version  string `json:"version"`
				Protocol int    `json:"protocol"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version.String(), plan.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return a.printLine(info, fmt.Sprintf("stint %s (%s, %s)", info.Version, info.Platform, info.Go))
		},
	}
}

// printHelp is cobra's help, without the values that pflag lists after every switch.
func printHelp(cmd *cobra.Command, _ []string) {
	const values = "[=true|false]"
	usage := strings.ReplaceAll(cmd.UsageString(), values, strings.Repeat(" ", len(values)))
	fmt.Fprintf(cmd.OutOrStdout(), "%s\n\n%s", strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)), usage)
}
