package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

type runOptions struct {
	file           string
	detach, dryRun bool
	follow         followOptions
	spec           *specFlags
}

func (a *app) runCommand() *cobra.Command {
	o := runOptions{spec: newSpecFlags()}
	cmd := &cobra.Command{
		Use:   "run [flags] [--] CMD...",
		Short: "Run a job, follow its logs and bring back its results",
		Long: `Run a job in a snapshot of this folder, follow its logs, bring its results to
stint-out/ID/, and exit with its code. Ctrl-C detaches: the job goes on.

Flags override the file, and the file overrides the target's defaults. The exit code is the
job's own, or 124 for a time limit, 125 when stint fails or refuses, 126 or 127 when the
command cannot start, and 130 when the job was cancelled or skipped or you detached.`,
		Example: `  stint run -- python train.py --lr 1e-3
  stint run -d --gpus 1 --sweep lr=1e-3,1e-4 -- python train.py --lr {{lr}}
  stint run --on cluster -f job.yaml
  stint run --on slurm -f train.sbatch`,
		Annotations: map[string]string{exitsAsJob: "true"},
		RunE:        func(cmd *cobra.Command, args []string) error { return a.run(cmd.Context(), o, args) },
	}
	mode := pflag.NewFlagSet("Mode", pflag.ContinueOnError)
	mode.SortFlags = false
	mode.StringVarP(&o.file, "file", "f", "", "a job `file`, an sbatch script or a backend's own manifest; - is standard input")
	mode.BoolVarP(&o.detach, "detach", "d", false, "print only the ID and return")
	mode.BoolVar(&o.dryRun, "dry-run", false, "print what would be submitted, and create nothing")
	mode.BoolVar(&o.follow.remove, "rm", false, "delete the job after fetching its results and checkpoints")
	durationFlag(mode, &o.follow.waitTimeout, "wait-timeout", "cancel the job if it has not ended in this `time`, waiting included")
	groups := append([]*pflag.FlagSet{mode}, o.spec.groups...)
	for _, group := range groups {
		cmd.Flags().AddFlagSet(group)
	}
	// What follows the command's first word is the command's.
	cmd.Flags().SetInterspersed(false)
	cmd.SetUsageFunc(func(cmd *cobra.Command) error { return groupedUsage(cmd, groups) })
	completeFlag(cmd, "framework", oneOf(job.Frameworks()...))
	completeFlag(cmd, "kind", oneOf(kinds...))
	completeFlag(cmd, "after", a.completeJobs)
	completeFlag(cmd, "resume", a.completeJobs)
	return cmd
}

func groupedUsage(cmd *cobra.Command, groups []*pflag.FlagSet) error {
	var b strings.Builder
	fmt.Fprintf(&b, "Usage:\n  %s\n  %s [flags] -f FILE\n\nExamples:\n%s\n", cmd.UseLine(), cmd.CommandPath(), cmd.Example)
	for _, group := range groups {
		fmt.Fprintf(&b, "\n%s:\n%s", group.Name(), strings.ReplaceAll(group.FlagUsages(), " (default false)", ""))
	}
	_, err := fmt.Fprintf(cmd.OutOrStderr(), "%s\nGlobal Flags:\n%s", b.String(), cmd.InheritedFlags().FlagUsages())
	return err
}

func (a *app) run(ctx context.Context, o runOptions, args []string) error {
	switch {
	case o.detach && o.follow.remove:
		return usagef("--rm needs stint to stay until the results are safe, so it cannot go with -d")
	case o.detach && o.follow.waitTimeout > 0:
		return usagef("--wait-timeout needs stint to stay, so it cannot go with -d; --timeout limits the running time")
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	spec, err := buildSpec(client, o, args)
	if err != nil {
		return err
	}
	if o.detach && spec.Interactive {
		return usagef("-i needs stint to stay, so it cannot go with -d")
	}
	options := stint.SubmitOptions{Attached: !o.detach, NoDefaults: true}
	if o.dryRun {
		preview, err := client.DryRun(ctx, spec, options)
		if err != nil {
			return err
		}
		if a.format == "json" {
			return present.JSON(a.stdout, preview.Value)
		}
		// A backend's own form may be YAML already, and must then stay as that backend takes it.
		scriptAsYAML := a.format == "yaml" && strings.HasPrefix(preview.Text, "#!")
		if preview.Text == "" || scriptAsYAML {
			return present.YAML(a.stdout, preview.Value)
		}
		_, err = a.stdout.WriteString(preview.Text)
		return err
	}
	j, err := client.Submit(ctx, spec, options)
	if err != nil {
		return err
	}
	if o.detach {
		return a.printSubmitted(j)
	}
	o.follow.interactive = spec.Interactive
	return a.follow(ctx, j, o.follow)
}

func (a *app) printSubmitted(j *stint.Job) error {
	a.clearProgress()
	return a.printLine(j.Seen(), j.ID())
}

// loadSpec returns the job of a file, if there is one, over the target's defaults.
func loadSpec(client *stint.Client, file string) (job.Spec, stint.Target, error) {
	target, err := client.Target()
	if err != nil || file == "" {
		return target.Defaults, target, err
	}
	spec, err := client.LoadSpec(file)
	return spec, target, err
}

func buildSpec(client *stint.Client, o runOptions, args []string) (job.Spec, error) {
	spec, target, err := loadSpec(client, o.file)
	if err != nil {
		return spec, err
	}
	if err := checkFlagsApply(o.spec.edits, target, spec.Native); err != nil {
		return spec, err
	}
	if len(args) > 0 {
		if spec.Native != nil {
			return spec, usagef("%s is submitted as it is, so it takes no command", o.file)
		}
		// The words after an sbatch script are its arguments.
		if spec.Sbatch != nil && len(spec.Command.Args) > 0 {
			args = slices.Concat(spec.Command.Args[:1], args)
		}
		spec.Command = job.Args(args...)
	}
	if spec, err = readScript(client, spec, o.spec); err != nil {
		return spec, err
	}
	return spec, o.spec.applyTo(&spec)
}

// readScript applies the #SBATCH lines of the command, so that the flags can then override them.
func readScript(client *stint.Client, spec job.Spec, flags *specFlags) (job.Spec, error) {
	// These flags say where the script is, or that the command is none.
	for _, edit := range flags.edits {
		switch edit.flag {
		case "workdir", "git", "framework", "module":
			if err := edit.apply(&spec, edit.text); err != nil {
				return spec, fmt.Errorf("--%s: %w", edit.flag, err)
			}
		case "role", "entrypoint":
			return spec, nil
		}
	}
	return client.ReadScript(spec)
}

// checkFlagsApply refuses a flag that the job would ignore. A file may hold
// sections for other backends, but a flag is typed for this run.
func checkFlagsApply(edits []specEdit, target stint.Target, native *job.Native) error {
	backendOf := map[string]string{"kubernetes": "kubernetes", "slurm": "slurm", "aws": "aws-batch", "oci": "oci"}
	for _, edit := range edits {
		section := ""
		switch edit.flag {
		case "kind":
			section = "kubernetes"
		case "set":
			section = edit.text[:strings.IndexAny(edit.text+"=", ".=")]
		}
		if backend, ok := backendOf[section]; ok && backend != target.Backend {
			key, _, _ := strings.Cut(edit.text, "=")
			return job.Errorf(job.ErrUnsupported, "--%s %s is for %s targets, and %q is %s: choose one with --on", edit.flag, key, backend, target.Name, target.Backend)
		}
		if native != nil && !slices.Contains([]string{"name", "id", "label", "hold", "queue", "priority", "share", "retries", "timeout", "set"}, edit.flag) {
			return job.Errorf(job.ErrUnsupported, "%s is submitted as it is, so --%s cannot apply: change the file instead", native.Source, edit.flag)
		}
	}
	return nil
}

func (a *app) retryCommand() *cobra.Command {
	var options stint.RetryOptions
	cmd := &cobra.Command{
		Use:   "retry JOB",
		Short: "Submit an ended job again, with the same snapshot",
		Long: `Submit an ended job again, with the same snapshot, and print the new job's ID. The
environment and secrets are read from this shell, and stint names the variables that the job
inherited and this shell lacks. For a sweep, it reruns the trials that did not succeed.`,
	}
	cmd.Flags().BoolVar(&options.Resume, "resume", false, "start from a copy of the job's results and checkpoints")
	cmd.Flags().BoolVar(&options.Attached, "follow", false, "follow the new job's logs, fetch its results and exit with its code, as run does")
	return a.onJob(cmd, func(ctx context.Context, old *stint.Job) error {
		j, err := old.Retry(ctx, options)
		if err != nil {
			return err
		}
		if options.Attached {
			return a.follow(ctx, j, followOptions{})
		}
		return a.printSubmitted(j)
	})
}
