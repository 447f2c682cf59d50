package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/ranking"
	"github.com/stintml/stint/internal/shell"
	"github.com/stintml/stint/job"
)

// jobDetails is the JSON of `get`.
type jobDetails struct {
	*job.Status
	Trials []job.Status `json:"trials,omitempty"`
}

func (a *app) getCommand() *cobra.Command {
	var rankBy string
	cmd := &cobra.Command{
		Use:               "get JOB",
		Aliases:           []string{"describe"},
		Short:             "Show a job's spec, state, attempts, replicas and events",
		Args:              oneJob,
		ValidArgsFunction: a.completeFirstJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			j, err := a.find(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return a.get(cmd.Context(), j, rankBy)
		},
	}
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
	metrics := ranking.Metrics(trials)
	if rankBy == "" && len(metrics) > 0 && !a.wantsData() {
		rankBy = metrics[0]
	}
	if rankBy != "" {
		name, lowest := strings.CutSuffix(rankBy, ":min")
		name, highest := strings.CutSuffix(name, ":max")
		if !slices.Contains(metrics, name) {
			return job.Errorf(job.ErrNotFound, "no trial has logged %q; they have: %s", name, cmp.Or(strings.Join(metrics, ", "), "nothing yet"))
		}
		ranking.Sort(trials, name, highest || !lowest && ranking.HigherIsBetter(name))
		metrics = append([]string{name}, slices.DeleteFunc(metrics, func(m string) bool { return m == name })...)
	}
	return a.print(jobDetails{status, trials}, func() error {
		a.printFields(status)
		a.printSpec(status)
		return cmp.Or(a.printAttempts(status), a.printReplicas(status), a.printTrials(trials, metrics), a.printEvents(status))
	})
}

func (a *app) field(name, value string) {
	if value != "" {
		a.printf("%-11s%s\n", name+":", strings.ReplaceAll(present.SafeLines(value), "\n", "\n           "))
	}
}

func (a *app) printFields(s *job.Status) {
	a.field("ID", s.ID)
	a.field("Name", s.Name)
	a.field("Target", s.Target)
	a.field("Namespace", s.Namespace)
	if s.Kind != "job" || s.BackendID != "" {
		a.field("Kind", strings.TrimSpace(s.Kind+" "+s.BackendID))
	}
	a.printf("%-11s%s\n", "State:", present.StateColour(s.State).Paint(a.colour, present.Safe(stateCell(s))))
	a.field("Message", s.Message)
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
	latest := map[string]string{}
	for name, value := range s.Metrics {
		latest[name] = present.Number(value)
	}
	a.field("Metrics", pairs(latest, "  "))
	if m := s.Model; m != nil {
		a.field("Model", strings.TrimSpace(fmt.Sprintf("%s version %s %s", m.Name, m.Version, m.URL)))
	}
	if s.Unpulled {
		a.field("Results", "not yet pulled: stint pull "+s.ID)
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
	spec.ID, spec.Name, spec.Labels, spec.Command, spec.Workdir, spec.Queue = "", "", nil, job.Command{}, "", ""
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

func (a *app) printTrials(trials []job.Status, metrics []string) error {
	if len(trials) == 0 {
		return nil
	}
	title := "Trials"
	if len(metrics) > 0 {
		title += ", best " + present.Safe(metrics[0]) + " first"
	}
	if !a.wide() {
		metrics = metrics[:min(len(metrics), 4)]
	}
	keys := slices.Sorted(maps.Keys(trials[0].Params))
	table := a.section(title, "ID", "STATE", "EXIT", "TIME")
	for _, name := range slices.Concat(keys, metrics) {
		table.Header = append(table.Header, present.Safe(name))
	}
	for _, t := range trials {
		cells := []string{t.ID, stateCell(&t), present.Optional(t.ExitCode), present.Elapsed(t.StartedAt, t.FinishedAt)}
		for _, key := range keys {
			cells = append(cells, t.Params[key])
		}
		for _, name := range metrics {
			text := ""
			if value, ok := t.Metrics[name]; ok {
				text = present.Number(value)
			}
			cells = append(cells, text)
		}
		table.AddWithState(t.State, cells...)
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
