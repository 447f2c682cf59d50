package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintml/stint/internal/present"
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
