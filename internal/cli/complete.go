package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(name, complete); err != nil {
		panic(err) // the flag's name is misspelt
	}
}

func oneOf[T ~string](words ...T) cobra.CompletionFunc {
	var choices []string
	for _, word := range words {
		choices = append(choices, string(word))
	}
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func (a *app) completeTargets(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	client, err := a.client()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var choices []string
	for _, target := range client.Targets() {
		choices = append(choices, cobra.CompletionWithDesc(target.Name, target.Backend))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}

// completeJobs offers the names and IDs of recent jobs.
func (a *app) completeJobs(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	client, err := a.client()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	// A shell must not hang on a backend that does not answer.
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
	defer cancel()
	jobs, err := client.List(ctx, job.Filter{Limit: 200})
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var words, choices []string
	for _, j := range jobs {
		for _, word := range []string{j.Name, j.ID} {
			if word != "" && strings.HasPrefix(word, typed) && word == present.Safe(word) && !slices.Contains(words, word) {
				words = append(words, word)
				choices = append(choices, cobra.CompletionWithDesc(word, present.Safe(j.Name)+", "+string(j.State)))
			}
		}
	}
	return choices, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

// completeFirstJob is completeJobs for a command that takes one job.
func (a *app) completeFirstJob(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completeJobs(cmd, args, typed)
}

// suggestCommand refuses a first word that is no command, and knows what other tools call ours.
func suggestCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, cmd := range root.Commands() {
		names = append(names, cmd.Name())
	}
	elsewhere := map[string]string{
		"submit": "run", "launch": "run", "create": "run", "status": "get", "show": "get", "ps": "ls", "jobs": "ls",
		"kill": "cancel", "stop": "cancel", "attach": "logs -f", "download": "pull", "ssh": "exec", "dashboard": "ui",
	}
	if meant := cmp.Or(elsewhere[args[0]], strictyaml.Suggest(args[0], names)); meant != "" {
		return fmt.Errorf("unknown command %q (did you mean %q?)", args[0], meant)
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// suggestFlag adds the nearest flag to the error about an unknown one.
func suggestFlag(cmd *cobra.Command, err error) error {
	if !cmd.HasParent() {
		// The flag belongs to the command that was meant.
		return cmp.Or(suggestCommand(cmd, cmd.Flags().Args()), err)
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	if meant := strictyaml.Suggest(unknown.GetSpecifiedName(), names); meant != "" {
		return fmt.Errorf("%w (did you mean --%s?)", err, meant)
	}
	return err
}
