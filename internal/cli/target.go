package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/home"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/specfile/config"
)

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
