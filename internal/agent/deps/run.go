package deps

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/specfile/depsfile"
)

// run runs uv or pixi in the project's folder in the source. If that fails, the error has the tool's own words.
func (b *builder) run(ctx context.Context, tool func() (string, error), args ...string) error {
	program, err := tool()
	if err != nil {
		return err
	}
	source, err := b.source()
	if err != nil {
		return err
	}
	return b.runIn(ctx, filepath.Join(source.root, depsfile.Dir(b.deps)), append([]string{program}, args...))
}

// output is run for a command whose standard output is wanted.
func (b *builder) output(ctx context.Context, tool func() (string, error), args ...string) (string, error) {
	file, err := b.replica.WriteTemp("deps/output", nil, 0o600)
	if err != nil {
		return "", err
	}
	program, err := tool()
	if err != nil {
		return "", err
	}
	source, err := b.source()
	if err != nil {
		return "", err
	}
	redirect := []string{"/bin/sh", "-c", `exec "$@" >"$0"`, file, program}
	if err := b.runIn(ctx, filepath.Join(source.root, depsfile.Dir(b.deps)), append(redirect, args...)); err != nil {
		return "", err
	}
	out, err := os.ReadFile(file)
	return string(out), err
}

func (b *builder) runIn(ctx context.Context, dir string, argv []string) error {
	log := &toolLog{out: b.replica.Log, hide: hideSecrets(b.replica.Secrets)}
	wrapper := []string{"/bin/sh", "-c", `cd "$0" && exec "$@" 2>&1`, dir}
	code, err := b.replica.Run(ctx, launch.Process{Argv: append(wrapper, argv...), Env: b.env, Stdout: log})
	log.flush()
	switch {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case code != 0:
		return &launch.ExitError{Code: code, Message: b.explain(cmp.Or(depsfile.Condense(log.failure.String()), fmt.Sprintf("exit code %d", code)))}
	}
	return nil
}

// explain adds to a tool's words what the tool cannot know of.
func (b *builder) explain(words string) string {
	message := "cannot build the environment of " + b.name() + ": " + words
	mentions := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(words, phrase) })
	}
	switch {
	case mentions("python-build-standalone"):
		return message + ". This machine cannot download the project's Python: install that version there, or set UV_PYTHON_INSTALL_MIRROR"
	case mentions("error sending request", "dns error", "tcp connect error", "Request failed after"):
		return message + ". If this machine has no network, name a mirror that it reaches with --package-index or --conda-mirror"
	case mentions("401", "403", "authentication credentials"):
		return message + ". Pass the index's credentials with --secret UV_INDEX_NAME_USERNAME --secret UV_INDEX_NAME_PASSWORD"
	case b.deps.Implied && !b.deps.CallsTool:
		return message + ". To run without it, add --deps none"
	}
	return message
}

// hideSecrets returns what blanks the job's secrets, which a tool may print as part of a URL.
func hideSecrets(secrets map[string]string) *strings.Replacer {
	// A value as short as a user's name or a switch would blank ordinary words.
	const shortest = 8
	var pairs []string
	for _, value := range secrets {
		if len(value) >= shortest {
			pairs = append(pairs, value, "****")
		}
	}
	return strings.NewReplacer(pairs...)
}

// toolLog copies a tool's output to the log, and keeps the part that reports a failure.
type toolLog struct {
	out     io.Writer
	hide    *strings.Replacer
	partial []byte
	failure strings.Builder
}

func (l *toolLog) Write(data []byte) (int, error) {
	l.partial = append(l.partial, data...)
	for {
		line, rest, found := bytes.Cut(l.partial, []byte("\n"))
		if !found {
			return len(data), nil
		}
		l.writeLine(string(line))
		l.partial = rest
	}
}

func (l *toolLog) flush() {
	if len(l.partial) > 0 {
		l.writeLine(string(l.partial))
	}
}

func (l *toolLog) writeLine(line string) {
	const mostKept = 64 << 10
	line = l.hide.Replace(line)
	failed := l.failure.Len() > 0 || depsfile.StartsFailure(line)
	if failed && l.failure.Len() < mostKept {
		l.failure.WriteString(line + "\n")
	}
	// The job's record lists the packages, and the advice to activate is not for the user.
	isNoise := slices.ContainsFunc([]string{" + ", " - ", "Activate with:", "Creating virtual environment", "Using Python "},
		func(start string) bool { return strings.HasPrefix(line, start) })
	if failed || !isNoise {
		fmt.Fprintln(l.out, line)
	}
}
