package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
)

func (a *app) whyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why JOB",
		Short: "Say why a job waits or why it failed, and what to do",
	}
	a.onJob(cmd, a.why)
	return cmd
}

func (a *app) why(ctx context.Context, j *stint.Job) error {
	why, err := j.Why(ctx)
	if err != nil {
		return err
	}
	return a.print(why, func() error {
		verb := " is "
		message := why.Message
		if why.State.Final() {
			verb = " "
		}
		if len(why.Causes) > 0 && strings.Contains(why.Causes[0].Message, message) {
			message = ""
		}
		a.printf("%s\n", present.SafeLines(why.ID+verb+string(why.State)+outcome(why.State, why.Reason, why.ExitCode, message)))
		writeExplanation(a.stdout, why)
		return nil
	})
}

func writeExplanation(w io.Writer, why *stint.Explanation) {
	line := func(label, text string) {
		fmt.Fprintf(w, "  %-7s%s\n", label, strings.ReplaceAll(present.SafeLines(text), "\n", "\n         "))
	}
	if r := why.FirstFailure; r != nil {
		text := fmt.Sprintf("rank %d (%s) of %s failed first", r.Rank, r.Name, why.ID)
		if len(why.Stopped) == 0 && r.Rank == 0 {
			text = fmt.Sprintf("rank 0 (%s) of %s failed", r.Name, why.ID)
		}
		if r.Node != "" {
			text += " on " + r.Node
		}
		if r.ExitCode != nil {
			text += fmt.Sprintf(" with exit code %d", *r.ExitCode)
		}
		if len(why.Stopped) > 0 {
			text += "; stopped by stint: " + present.Shorten(strings.Join(why.Stopped, ", "), 200)
		}
		line("where:", text)
	}
	for _, text := range why.LastLines {
		line("", "| "+text)
	}
	for _, cause := range why.Causes {
		text := cause.Message
		if cause.Position > 0 && !strings.Contains(text, "position") {
			text += fmt.Sprintf(" (position %d in the queue)", cause.Position)
		}
		line("cause:", text)
		if cause.Fix != "" {
			line("next:", cause.Fix)
		}
	}
}
