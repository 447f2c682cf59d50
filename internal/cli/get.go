package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/present/ranking"
	"github.com/stintml/stint/job"
)

// jobDetails is the JSON of `get`.
type jobDetails struct {
	*job.Status
	Trials  []job.Status     `json:"trials,omitempty"`
	Ranking *ranking.Ranking `json:"ranking,omitempty"`
	// UnpulledWork says what Unpulled stands for.
	UnpulledWork []job.Work `json:"unpulledWork,omitempty"`
}

func (a *app) getCommand() *cobra.Command {
	var rankBy string
	cmd := &cobra.Command{
		Use:     "get JOB",
		Aliases: []string{"describe"},
		Short:   "Show a job's spec, state, attempts, replicas and events",
	}
	a.onJob(cmd, func(ctx context.Context, j *stint.Job) error { return a.get(ctx, j, rankBy) })
	cmd.Flags().StringVar(&rankBy, "rank-by", "", "order a sweep's trials by this `metric`; add :min or :max to say which end is best")
	return cmd
}

func (a *app) get(ctx context.Context, j *stint.Job, rankBy string) error {
	status, err := j.Status(ctx)
	if err != nil {
		return err
	}
	if status.Sweep == nil && rankBy != "" {
		return usagef("--rank-by orders the trials of a sweep, and %s is not one", j.ID())
	}
	trials, err := ranking.Trials(ctx, j)
	if err != nil {
		return err
	}
	ranking.AddWarnings(status, trials)
	ranked, err := ranking.Rank(trials, rankBy)
	if err != nil {
		return fmt.Errorf("--rank-by: %w", err)
	}
	// A program finds trial N at index N, unless it asked for another order.
	if rankBy != "" {
		trials = ranked.Sorted(trials)
	}
	work := unpulledWork(ctx, j, status)
	return a.print(jobDetails{status, trials, ranked, work}, func() error {
		a.printFields(status, work)
		a.printSpec(status)
		return cmp.Or(a.printAttempts(status), a.printReplicas(status), a.printTrials(trials, ranked), a.printEvents(status))
	})
}

func (a *app) field(name, value string) {
	if value != "" {
		a.printf("%-11s%s\n", name+":", strings.ReplaceAll(present.SafeLines(value), "\n", "\n           "))
	}
}

func (a *app) printFields(s *job.Status, work []job.Work) {
	a.field("ID", s.ID)
	a.field("Name", s.Name)
	a.field("Target", s.Target)
	a.field("Namespace", s.Namespace)
	if s.Kind != "job" || s.BackendID != "" {
		a.field("Kind", strings.TrimSpace(s.Kind+" "+s.BackendID))
	}
	a.printf("%-11s%s\n", "State:", present.StateColour(s.State).Paint(a.colour, present.Safe(stateCell(s))))
	a.field("Message", s.Message)
	if unconfirmed := s.Unconfirmed; unconfirmed != nil {
		a.field("Doubt", unconfirmed.Message+"; "+unconfirmed.Fix)
	}
	a.field("Exit code", present.Optional(s.ExitCode))
	a.field("Queue", s.Queue)
	a.field("Share", s.Share)
	if s.Priority != 0 {
		a.field("Priority", strconv.Itoa(s.Priority))
	}
	a.field("Labels", pairs(s.Labels, ", "))
	a.field("Params", pairs(s.Params, ", "))
	a.field("Created", present.Time(&s.CreatedAt))
	a.field("Started", present.Time(s.StartedAt))
	a.field("Finished", present.Time(s.FinishedAt))
	a.field("Time", present.Elapsed(s.StartedAt, s.FinishedAt))
	if code := s.Code; code != nil {
		a.field("Folder", code.Folder)
		if code.Commit != "" && code.Dirty {
			a.field("Commit", code.Commit+" (dirty)")
		} else {
			a.field("Commit", code.Commit)
		}
	}
	a.printMetrics(s)
	if m := s.Model; m != nil {
		a.field("Model", strings.TrimSpace(fmt.Sprintf("%s version %s %s", m.Name, m.Version, m.URL)))
	}
	if len(work) > 0 {
		a.field("Results", "not yet pulled: "+describeWork(work)+": "+pullCommandFor(s.ID, work))
	} else if s.Unpulled {
		a.field("Results", "not yet pulled: stint pull "+s.ID+" --all")
	}
	if s.Ephemeral && s.Unpulled {
		a.field("Holds", "its nodes, until its files are pulled: the target has no storage")
	}
	for _, link := range s.Links {
		a.field("Link", link.Name+": "+link.URL)
	}
	for _, warning := range s.Warnings {
		a.field("Warning", warning)
	}
}

func (a *app) heading(title string) { a.printf("\n%s\n", present.Bold.Paint(a.colour, title+":")) }

func (a *app) printSpec(s *job.Status) {
	if s.Spec == nil {
		return
	}
	spec := *s.Spec
	a.field("Command", cmp.Or(strings.TrimSpace(spec.Command.Script), shell.Join(spec.Command.Args)))
	// What is shown above is not repeated.
	spec.ID = ""
	spec.Name = ""
	spec.Labels = nil
	spec.Command = job.Command{}
	spec.Workdir = ""
	spec.Queue = ""
	var text strings.Builder
	if present.YAML(&text, spec) != nil || text.String() == "{}\n" {
		return
	}
	a.heading("Spec")
	for line := range strings.Lines(present.SafeLines(text.String())) {
		a.printf("  %s", line)
	}
}

func (a *app) section(title string, header ...string) *present.Table {
	a.heading(title)
	table := a.table(header...)
	table.Indent = "  "
	return table
}

func (a *app) printAttempts(s *job.Status) error {
	if len(s.Attempts) == 0 {
		return nil
	}
	table := a.section("Attempts", "ATTEMPT", "STATE", "REASON", "EXIT", "STARTED", "TIME", "MESSAGE")
	for _, t := range s.Attempts {
		table.AddWithState(t.State, strconv.Itoa(t.Number), string(t.State), string(t.Reason), present.Optional(t.ExitCode),
			present.Time(t.StartedAt), present.Elapsed(t.StartedAt, t.FinishedAt), t.Message)
	}
	return table.Write(a.stdout)
}

func (a *app) printReplicas(s *job.Status) error {
	if len(s.Replicas) == 0 {
		return nil
	}
	table := a.section("Replicas", "NAME", "RANK", "STATE", "REASON", "EXIT", "NODE", "GPUS")
	for _, r := range s.Replicas {
		reason := string(r.Reason)
		if r.Reason == job.ReasonStopped {
			reason = "stopped by stint"
		}
		table.AddWithState(r.State, r.Name, strconv.Itoa(r.Rank), string(r.State), reason, present.Optional(r.ExitCode), r.Node, strings.Join(r.GPUs, ","))
	}
	return table.Write(a.stdout)
}

func (a *app) printEvents(s *job.Status) error {
	if len(s.Events) == 0 {
		return nil
	}
	table := a.section("Events", "TIME", "REASON", "MESSAGE")
	for _, e := range s.Events {
		table.Add(present.Time(&e.Time), e.Reason, e.Message)
	}
	return table.Write(a.stdout)
}
