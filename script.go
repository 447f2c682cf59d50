package stint

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/internal/specfile/sbatchfile"
	"github.com/stintml/stint/job"
)

// ReadScript returns the spec with the #SBATCH lines of its command applied, if that is `SCRIPT ARGS...` or
// `sbatch OPTIONS... SCRIPT ARGS...`. The lines override the target's defaults, and what else the spec holds overrides them.
//
// [Client.Submit] does this by itself. Call it first to see what the script asks for, or to set a field back to zero.
func (c *Client) ReadScript(spec job.Spec) (job.Spec, error) {
	alreadyRead := spec.Sbatch != nil && spec.Sbatch.Text != ""
	if alreadyRead || len(spec.Command.Args) == 0 {
		return spec, nil
	}
	if filepath.Base(spec.Command.Args[0]) == "sbatch" && spec.Sbatch == nil {
		if err := takeSbatchOptions(&spec); err != nil {
			return spec, err
		}
	}
	path := textfile.Resolve(spec.Workdir, spec.Command.Args[0])
	var script job.Sbatch
	var err error
	switch {
	case spec.Sbatch != nil:
		script.Options = spec.Sbatch.Options
		script.Text, err = sbatchfile.Load(path)
	case startsCommandItself(&spec):
		script.Text = sbatchfile.Peek(path)
	}
	if err != nil || spec.Sbatch == nil && script.Text == "" {
		return spec, err
	}
	spec.Sbatch = &script
	return spec, c.applyScript(&spec)
}

// startsCommandItself reports whether a job's first argument is a program that can be read here, and that runs once.
func startsCommandItself(spec *job.Spec) bool {
	python := cmp.Or(spec.Python, &job.Python{})
	return spec.Git == nil && spec.Framework == "" && len(spec.Roles)+len(spec.Entrypoint) == 0 && python.Module+python.Function == ""
}

// takeSbatchOptions turns the command `sbatch OPTIONS... SCRIPT ARGS...` into the script with its options.
func takeSbatchOptions(spec *job.Spec) error {
	args := spec.Command.Args[1:]
	options, rest, err := sbatch.Sbatch.Parse(sbatch.Words(args))
	switch {
	case err != nil:
		return job.Errorf(job.ErrInvalid, "sbatch: %v", err)
	case len(rest) == 0:
		return job.Errorf(job.ErrInvalid, "sbatch needs the name of a script; for --wrap, give the command itself after --")
	}
	spec.Command = job.Args(args[len(args)-len(rest):]...)
	spec.Sbatch = &job.Sbatch{}
	for _, option := range options {
		spec.Sbatch.Options = append(spec.Sbatch.Options, option.Text)
	}
	return nil
}

func (c *Client) scriptTarget() (sbatchfile.Target, error) {
	target, err := c.Target()
	if err != nil {
		return sbatchfile.Target{}, err
	}
	capabilities, err := c.Capabilities()
	return sbatchfile.Target{Name: target.Name, Capabilities: capabilities, Defaults: target.Defaults, Env: envvars.Parse(os.Environ())}, err
}

// applyScript reads the lines of the script that a spec holds.
func (c *Client) applyScript(spec *job.Spec) error {
	target, err := c.scriptTarget()
	if err != nil {
		return err
	}
	notices, err := sbatchfile.Apply(spec, target)
	for _, notice := range notices {
		c.options.Notify(notice)
	}
	return err
}

// checkScript refuses a script that the target cannot run, and points out #SBATCH lines that will not be read.
func (c *Client) checkScript(spec *job.Spec) error {
	if spec.Sbatch != nil {
		target, err := c.scriptTarget()
		if err != nil {
			return err
		}
		return sbatchfile.Check(spec, target)
	}
	// This covers `bash -x job.sh`, and a script that a framework starts on each node.
	const firstWords = 4
	words := slices.Concat(spec.Command.Args, strings.Fields(spec.Command.Script))
	for _, word := range words[:min(len(words), firstWords)] {
		if spec.Git == nil && sbatchfile.Peek(textfile.Resolve(spec.Workdir, word)) != "" {
			c.notifyf("the #SBATCH lines of %s are only comments in this command: `stint run -f %[1]s` reads them", word)
			break
		}
	}
	return nil
}

// addScript sends the script as it was read, which need not be a file of the snapshot.
func (b *bundler) addScript() {
	if b.req.Spec.Sbatch == nil {
		return
	}
	script := archive.Text(b.req.Spec.Sbatch.Text)
	b.req.Code.Script = script.Digest()
	b.req.Bundles = append(b.req.Bundles, driver.Bundle{Digest: script.Digest(), Size: int64(len(script)), Pack: script.Pack})
}

// addFolders lists the folders that a script names a path in, and that the snapshot leaves out. An ignored logs/ is usually one.
func (b *bundler) addFolders() {
	code := &b.req.Code
	if b.req.Spec.Sbatch == nil {
		return
	}
	for _, name := range sbatchfile.Folders(b.req.Spec.Sbatch.Text) {
		info, err := os.Stat(filepath.Join(code.Folder, name))
		if err == nil && info.IsDir() && !b.ships(name) && !overlapsInput(&b.req.Spec, name) {
			code.Folders = append(code.Folders, name)
		}
	}
}

// asUnderSbatch reports whether a job is a script that is submitted on a login node. It then gets the
// variables and ignored folders that it would have under sbatch.
func asUnderSbatch(spec *job.Spec, capabilities driver.Capabilities) bool {
	return spec.Sbatch != nil && capabilities.Has(driver.Sbatch) && capabilities.Has(driver.InPlace)
}

// handOverLarge makes inputs of the ignored paths that are too large to copy, and returns the others.
// No overlay can protect them, because it would not reach the tasks that srun starts.
func (b *bundler) handOverLarge(ctx context.Context, names []string) (small []string, err error) {
	spec := &b.req.Spec
	budget := isolate.QuickCopy
	var large []string
	for _, name := range names {
		source := filepath.Join(b.req.Code.Folder, name)
		fits := isolate.IsVenv(source) || overlapsInput(spec, name)
		if !fits {
			if fits, err = budget.Spend(ctx, source); err != nil {
				return nil, err
			}
		}
		if fits {
			small = append(small, name)
			continue
		}
		large = append(large, name)
		spec.Inputs = append(spec.Inputs, job.Input{Source: "remote:" + source, Dest: name})
	}
	if len(large) > 0 {
		b.notifyf("linking in %s (too large to copy; as under sbatch, the script works on your own files there)", firstFew(large))
	}
	return small, nil
}
