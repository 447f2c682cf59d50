package cli

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/home"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/cli/templates"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/specfile/config"
	"github.com/stintml/stint/job"
)

func (a *app) initCommand() *cobra.Command {
	var dir string
	var force, list bool
	cmd := &cobra.Command{
		Use:   "init [TEMPLATE]",
		Short: "Write a job file and a starter that runs as it is",
		Long:  "Write a commented job file and a starter that runs as it is. With no template, write only a job file.",
		Example: `  stint init --list
  stint init pytorch && stint run -f job.yaml`,
		Args: takes("at most one template", 0, 1),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			for _, t := range templates.List() {
				if len(args) == 0 {
					names = append(names, t.Name+"\t"+t.Summary)
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if !list {
				return a.writeTemplate(append(args, templates.Default)[0], dir, force)
			}
			if len(args) > 0 || force || cmd.Flags().Changed("dir") {
				return usagef("--list writes nothing, so it takes no template, --dir or --force")
			}
			all := templates.List()
			table := a.table("TEMPLATE", "WHAT IT RUNS")
			for _, t := range all {
				table.Add(t.Name, t.Summary)
			}
			return a.printTable(all, table)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", ".", "the `folder` to write in, which is made if need be")
	cmd.Flags().BoolVar(&force, "force", false, "overwrite files of the same names")
	cmd.Flags().BoolVar(&list, "list", false, "list the templates")
	return cmd
}

func (a *app) writeTemplate(name, dir string, force bool) error {
	t, err := templates.Find(name)
	if err != nil {
		return err
	}
	if err := t.Write(dir, force); err != nil {
		return err
	}
	return a.print(t, func() error {
		a.sayf("wrote %s", strings.Join(t.Files, ", "))
		from := ""
		if filepath.Clean(dir) != "." {
			from = " from " + dir
		}
		a.sayf("run it%s with `stint run -f %s`", from, templates.JobFile)
		return nil
	})
}

type doctorOptions struct {
	probe       bool
	file, image string
	timeout     job.Duration
}

func (a *app) doctorCommand() *cobra.Command {
	o := doctorOptions{timeout: job.Duration(15 * time.Minute)}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a target's set-up, and say how to fix it",
		Long: `Check a target's credentials, rights, queue, storage, operators and GPUs, and say how to fix each problem.
--probe also runs a short real job, on two nodes where the target has them, and deletes it afterwards.`,
		Args: noArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !o.probe && slices.ContainsFunc([]string{"file", "image", "timeout"}, cmd.Flags().Changed) {
				return usagef("-f, --image and --timeout describe the job of --probe: add that")
			}
			return nil
		},
		RunE: a.withClient(func(ctx context.Context, client *stint.Client) error { return a.doctor(ctx, client, o) }),
	}
	cmd.Flags().BoolVar(&o.probe, "probe", false, "run a short job that checks the image, the storage and the network")
	cmd.Flags().StringVarP(&o.file, "file", "f", "", "the job `file` whose image, queue and size the probe takes")
	cmd.Flags().StringVar(&o.image, "image", "", "the `image` to probe")
	durationFlag(cmd.Flags(), &o.timeout, "timeout", "the `time` to give the probe, waiting included (default 15m)")
	return cmd
}

func (a *app) doctor(ctx context.Context, client *stint.Client, o doctorOptions) error {
	checks, err := client.Doctor(ctx)
	if err != nil {
		return err
	}
	isFailure := func(c job.Check) bool { return c.Level == job.CheckFailed }
	if o.probe && !slices.ContainsFunc(checks, isFailure) {
		probed, err := a.probe(ctx, client, o)
		if err != nil {
			return err
		}
		checks = append(checks, probed...)
	}
	colours := map[job.CheckLevel]present.Colour{job.CheckOK: present.Green, job.CheckWarning: present.Yellow, job.CheckFailed: present.Red}
	err = a.print(checks, func() error {
		for _, c := range checks {
			level := colours[c.Level].Paint(a.colour, string(c.Level)) + strings.Repeat(" ", max(9-len(c.Level), 1))
			a.printf("%s%s: %s\n", level, present.Safe(c.Name), present.SafeLines(c.Message))
			if c.Fix != "" {
				a.printf("         fix: %s\n", present.SafeLines(c.Fix))
			}
		}
		return nil
	})
	if err == nil && slices.ContainsFunc(checks, isFailure) {
		return exit(1)
	}
	return err
}

func (a *app) probe(ctx context.Context, client *stint.Client, o doctorOptions) ([]job.Check, error) {
	spec, target, err := loadSpec(client, o.file)
	if err != nil {
		return nil, err
	}
	if spec.Native != nil {
		return nil, usagef("--probe takes a stint job file, and %s is a backend's own: give its image with --image", o.file)
	}
	spec.Image = cmp.Or(o.image, spec.Image)
	a.sayf("running a probe job on %s", target.Name)
	ctx, cancel := context.WithTimeout(ctx, o.timeout.Std())
	defer cancel()
	return client.Probe(ctx, spec)
}

func (a *app) targetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "target",
		Short: "Add, list, choose and remove the places where jobs run",
		Args:  takes("add, ls, use or rm", 0, 0),
		RunE:  a.withClient(a.listTargets),
	}
	cmd.AddCommand(a.targetAddCommand(), &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the targets",
		Args:    noArgs,
		RunE:    a.withClient(a.listTargets),
	},
		a.targetEditCommand("use NAME", "Make a target the default", "%s is now the default target", config.SetDefault),
		a.targetEditCommand("rm NAME", "Remove a target from the configuration; its jobs are not touched", "removed target %s", config.RemoveTarget))
	return cmd
}

func (a *app) listTargets(_ context.Context, client *stint.Client) error {
	targets := client.Targets()
	table := a.table("NAME", "BACKEND", "DEFAULT", "QUEUE", "FROM")
	for _, t := range targets {
		mark := ""
		from := "config.yaml"
		if t.Default {
			mark = "*"
		}
		if t.Implicit {
			from = "built in"
		}
		table.Add(t.Name, t.Backend, mark, t.Defaults.Queue, from)
	}
	return a.printTable(targets, table)
}

func (a *app) targetAddCommand() *cobra.Command {
	var backend string
	cmd := &cobra.Command{
		Use:   "add NAME --backend BACKEND [KEY=VALUE...]",
		Short: "Add a target",
		Example: `  stint target add cluster --backend kubernetes context=prod namespace=ml queue=team-a
  stint target add hpc --backend slurm host=login.example.org storage=/scratch/me/stint`,
		Args: takes("a name, then any settings as KEY=VALUE", 1, -1),
		RunE: func(_ *cobra.Command, args []string) error {
			name := args[0]
			settings := args[1:]
			if slices.ContainsFunc(a.backends, func(b driver.Backend) bool { return b.Name == name }) {
				backend = cmp.Or(backend, name)
			}
			if backend == "" {
				return usagef("say what %s is with --backend: %s", name, shell.Join(a.backendNames()))
			}
			if a.namespace != "" {
				settings = append(settings, "namespace="+a.namespace)
			}
			paths, err := home.Find("")
			if err != nil {
				return err
			}
			err = config.AddTarget(paths.ConfigFile, a.backends, name, backend, settings)
			return a.done(err, "added %s to %s; check it with `stint doctor --on %[1]s`", name, paths.ConfigFile)
		},
	}
	cmd.Flags().StringVar(&backend, "backend", "", "the `backend`: local, kubernetes, slurm, aws-batch or oci")
	completeFlag(cmd, "backend", oneOf(a.backendNames()...))
	return cmd
}

func (a *app) backendNames() []string {
	var names []string
	for _, b := range a.backends {
		names = append(names, b.Name)
	}
	return names
}

func (a *app) targetEditCommand(use, short, confirmation string, edit func(string, []driver.Backend, string) error) *cobra.Command {
	return &cobra.Command{
		Use:               use,
		Short:             short,
		Args:              takes("the name of a target", 1, 1),
		ValidArgsFunction: a.completeTargets,
		RunE: func(_ *cobra.Command, args []string) error {
			paths, err := home.Find("")
			if err != nil {
				return err
			}
			return a.done(edit(paths.ConfigFile, a.backends, args[0]), confirmation, args[0])
		},
	}
}
