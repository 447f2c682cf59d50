package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

var formats = []string{"table", "wide", "json", "yaml"}

// app is what every command shares: the global flags, the terminal, and a Client made on first use.
type app struct {
	*console
	backends []driver.Backend

	target, namespace, format string
	debug                     bool
	// parsed is set once the command line has been accepted. An error before that is a usage error.
	parsed bool

	opened *stint.Client
}

func newApp(backends []driver.Backend) *app {
	colour := canRedraw(os.Stdout) && os.Getenv("NO_COLOR") == ""
	return &app{backends: backends, console: &console{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, colour: colour}}
}

func (a *app) client() (*stint.Client, error) {
	if a.opened == nil {
		options := stint.Options{Backends: a.backends, Notify: a.say, Progress: a.progress}
		if a.debug {
			options.Logger = slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
		}
		client, err := stint.New(options)
		if err != nil {
			return nil, err
		}
		a.opened = client
	}
	return a.opened.On(a.target, a.namespace), nil
}

func (a *app) close() {
	a.clearProgress()
	if a.opened != nil {
		_ = a.opened.Close() // the command's outcome is settled
	}
}

// withClient runs a command that needs the Client.
func (a *app) withClient(run func(context.Context, *stint.Client) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		return run(cmd.Context(), client)
	}
}

// onJob makes cmd act on the job that its first argument names. By default that is its only argument.
func (a *app) onJob(cmd *cobra.Command, run func(context.Context, *stint.Job) error) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = takes("one job: an ID or a name", 1, 1)
	}
	cmd.ValidArgsFunction = a.completeFirstJob
	cmd.RunE = a.withClient(func(ctx context.Context, client *stint.Client) error {
		j, err := client.Find(ctx, cmd.Flags().Arg(0))
		if err != nil {
			return err
		}
		return run(ctx, j)
	})
	return cmd
}

// finder is [stint.Client.Find] or [stint.Client.FindOnly].
type finder func(*stint.Client, context.Context, string) (*stint.Job, error)

// onJobs makes cmd act on each job that its arguments name.
func (a *app) onJobs(cmd *cobra.Command, find finder, act func(context.Context, *stint.Job) error) *cobra.Command {
	cmd.Args = someJobs
	cmd.ValidArgsFunction = a.completeJobs
	cmd.RunE = func(cmd *cobra.Command, refs []string) error { return a.forEach(cmd.Context(), refs, find, act) }
	return cmd
}

// forEach acts on each named job. One that fails does not stop the rest, and makes the exit code 1.
func (a *app) forEach(ctx context.Context, refs []string, find finder, act func(context.Context, *stint.Job) error) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	code := 0
	for _, ref := range refs {
		j, err := find(client, ctx, ref)
		if err == nil {
			err = act(ctx, j)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			a.printError(err)
			code = 1
		}
	}
	return exitWith(code)
}

func (a *app) wide() bool { return a.format == "wide" }

// wantsData reports whether the output is for a program.
func (a *app) wantsData() bool { return a.format == "json" || a.format == "yaml" }

// print writes value as JSON or YAML if that was asked for, and otherwise calls human.
func (a *app) print(value any, human func() error) error {
	switch a.format {
	case "json":
		return present.JSON(a.stdout, value)
	case "yaml":
		return present.YAML(a.stdout, value)
	}
	return human()
}

// printData writes value as JSON or YAML if that was asked for, and otherwise nothing.
func (a *app) printData(value any) error { return a.print(value, func() error { return nil }) }

// printLine is print for a command whose answer to a person is one line.
func (a *app) printLine(value any, line string) error {
	return a.print(value, func() error {
		_, err := fmt.Fprintln(a.stdout, line)
		return err
	})
}

// printTable is print for a command whose answer to a person is a table.
func (a *app) printTable(value any, table *present.Table) error {
	return a.print(value, func() error { return table.Write(a.stdout) })
}

func (a *app) table(header ...string) *present.Table {
	return &present.Table{Header: header, Colour: a.colour}
}

// printf writes to standard output. Whatever users or backends wrote must be made safe first.
func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.stdout, format, args...) }

// parsed is a flag whose text is read by a function.
type parsed[T any] struct {
	into  *T
	parse func(string) (T, error)
	text  string
}

func (p *parsed[T]) Set(text string) (err error) {
	p.text = text
	*p.into, err = p.parse(text)
	return err
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return "value" }

func durationFlag(flags *pflag.FlagSet, into *job.Duration, name, usage string) {
	flags.Var(&parsed[job.Duration]{into: into, parse: job.ParseDuration}, name, usage)
}

func momentFlag(flags *pflag.FlagSet, into *time.Time, name, usage string) {
	flags.Var(&parsed[time.Time]{into: into, parse: parseMoment}, name, usage)
}

// parseMoment reads an age or a moment.
func parseMoment(text string) (time.Time, error) {
	if age, err := job.ParseDuration(text); err == nil {
		return time.Now().Add(-age.Std()), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateOnly} {
		if moment, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return moment, nil
		}
	}
	return time.Time{}, usagef("give an age such as 2h or 7d, or a time such as 2026-01-02T15:04:05Z")
}
