package cli

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint/internal/cli/templates"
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
		if filepath.Clean(dir) == "." {
			a.sayf("run it with `stint run -f %s`", templates.JobFile)
		} else {
			a.sayf("run it from %s with `stint run -f %s`", dir, templates.JobFile)
		}
		return nil
	})
}
