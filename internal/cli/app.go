package cli

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/present"
)

var formats = []string{"table", "wide", "json", "yaml"}

// app is what every command shares: the global flags, the terminal, and a Client made on first use.
type app struct {
	*console
	backends []driver.Backend

	target, namespace, format string
	debug                     bool
	// parsed tells a failure of the command from one of its command line.
	parsed bool

	opened *stint.Client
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
	if a.clearProgress(); a.opened != nil {
		_ = a.opened.Close() // the command's outcome is settled
	}
}

func (a *app) find(ctx context.Context, ref string) (*stint.Job, error) {
	client, err := a.client()
	if err != nil {
		return nil, err
	}
	return client.Find(ctx, ref)
}

// finder is [stint.Client.Find] or [stint.Client.FindOnly].
type finder func(*stint.Client, context.Context, string) (*stint.Job, error)

// forEach acts on each named job. One that fails does not stop the rest, and makes the exit code 1.
func (a *app) forEach(ctx context.Context, refs []string, find finder, act func(*stint.Job) error) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	code := 0
	for _, ref := range refs {
		j, err := find(client, ctx, ref)
		if err == nil {
			err = act(j)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			a.complain(err)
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

func (a *app) table(header ...string) *present.Table {
	return &present.Table{Header: header, Colour: a.colour}
}

// printf writes to standard output. Whatever users or backends wrote must be made safe first.
func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.stdout, format, args...) }
