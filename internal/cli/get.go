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
		Short:   "Show a job's spec, state, time spent, attempts, replicas and events",
	}
	cmd.Flags().StringVar(&rankBy, "rank-by", "", "order a sweep's trials by this `metric`; add :min or :max to say which end is best")
	return a.onJob(cmd, func(ctx context.Context, j *stint.Job) error { return a.get(ctx, j, rankBy) })
}

func (a *app) get(ctx context.Context, j *stint.Job, rankBy string) error {
	status, trials, err := j.Describe(ctx)
	if err != nil {
		return err
	}
	if status.Sweep == nil && rankBy != "" {
		return usagef("--rank-by orders the trials of a sweep, and %s is not one", j.ID())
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
	var work []job.Work
	if a.countsFiles(status) {
		work = unpulledWork(ctx, j, status)
	}
	return a.print(jobDetails{status, trials, ranked, work}, func() error {
		a.printFields(status, work)
		a.printSpec(status)
		return cmp.Or(a.printTimeSpent(status), a.printAttempts(status), a.printReplicas(status), a.printTrials(trials, ranked), a.printEvents(status))
	})
}

// countsFiles reports whether get lists a job's files. That takes several requests for each trial, so for a large sweep it goes by
// the trials' records. A program may rely on the figures, and waits longer for them.
func (a *app) countsFiles(status *job.Status) bool {
	const mostTrials, mostTrialsForPrograms = 32, 1000
	if status.Sweep == nil || status.Sweep.Total <= mostTrials {
		return true
	}
	return a.wantsData() && status.Unpulled && status.Sweep.Total <= mostTrialsForPrograms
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
	a.field("Exit code", optional(s.ExitCode, strconv.Itoa))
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
	a.printCode(s)
	a.printEnvironment(s)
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

func (a *app) printCode(s *job.Status) {
	code := cmp.Or(s.Code, &job.Code{})
	a.field("Folder", code.Folder)
	commit := code.Commit
	if commit == "" && s.Environment != nil {
		commit = s.Environment.Commit
	}
	if commit != "" && code.Dirty {
		commit += " (dirty)"
	}
	a.field("Commit", commit)
}

// printEnvironment leaves out the image, which is in the spec.
func (a *app) printEnvironment(s *job.Status) {
	env := s.Environment
	if env == nil {
		return
	}
	a.field("Host", env.Host)
	a.field("GPUs", present.GPUs(env))
	a.field("Python", strings.TrimSpace(env.Python+" "+env.PythonPath))
	packages, more := present.Packages(env.Packages)
	if more > 0 && packages == "" {
		packages = fmt.Sprintf("%d, which `stint get %s -o yaml` lists", more, s.ID)
	} else if more > 0 {
		packages += fmt.Sprintf("\nand %d more, which `stint get %s -o yaml` lists", more, s.ID)
	}
	a.field("Packages", packages)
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

// printSection prints a table under a heading, unless it has no rows.
func (a *app) printSection(title string, table *present.Table) error {
	if table.IsEmpty() {
		return nil
	}
	a.heading(title)
	table.Indent = "  "
	return table.Write(a.stdout)
}

func (a *app) printTimeSpent(s *job.Status) error {
	header, rows := present.TimeSpent(s)
	if len(rows) == 0 {
		return nil
	}
	for i, name := range header {
		header[i] = strings.ToUpper(name)
	}
	table := a.table(header...)
	for _, row := range rows {
		table.Add(row...)
	}
	err := a.printSection(present.TimeSpentTitle(s), table)
	for _, note := range s.TimeSpent.Notes {
		a.printf("  Note: %s\n", present.Safe(note))
	}
	return err
}

func (a *app) printAttempts(s *job.Status) error {
	table := a.table("ATTEMPT", "STATE", "REASON", "EXIT", "STARTED", "TIME", "MESSAGE")
	for _, t := range s.Attempts {
		table.AddWithState(t.State, strconv.Itoa(t.Number), string(t.State), string(t.Reason), optional(t.ExitCode, strconv.Itoa),
			present.Time(t.StartedAt), present.Elapsed(t.StartedAt, t.FinishedAt), t.Message)
	}
	return a.printSection("Attempts", table)
}

func (a *app) printReplicas(s *job.Status) error {
	table := a.table("NAME", "RANK", "STATE", "REASON", "EXIT", "NODE", "GPUS")
	for _, r := range s.Replicas {
		reason := string(r.Reason)
		if r.Reason == job.ReasonStopped {
			reason = "stopped by stint"
		}
		table.AddWithState(r.State, r.Name, strconv.Itoa(r.Rank), string(r.State), reason, optional(r.ExitCode, strconv.Itoa), r.Node, strings.Join(r.GPUs, ","))
	}
	return a.printSection("Replicas", table)
}

func (a *app) printEvents(s *job.Status) error {
	table := a.table("TIME", "REASON", "MESSAGE")
	for _, e := range s.Events {
		table.Add(present.Time(&e.Time), e.Reason, e.Message)
	}
	return a.printSection("Events", table)
}

// printTrials prints a sweep's table, in the order of ranked if there is one.
func (a *app) printTrials(trials []job.Status, ranked *ranking.Ranking) error {
	if len(trials) == 0 {
		return nil
	}
	title := "Trials"
	metrics := ranking.Metrics(trials)
	if ranked != nil {
		title = ranked.Title()
		trials = ranked.Sorted(trials)
		metrics = slices.DeleteFunc(metrics, func(name string) bool { return name == ranked.Metric })
		metrics = slices.Insert(metrics, 0, ranked.Metric)
	} else if len(metrics) > 0 {
		title = fmt.Sprintf("Trials, not ranked (say which way is better, as in --rank-by %s:min or %[1]s:max)", metrics[0])
	}
	if !a.wide() {
		metrics = metrics[:min(len(metrics), 4)]
	}
	showsBest := ranked != nil && !ranked.ByLast
	keys := slices.Sorted(maps.Keys(trials[0].Params))
	table := a.table(append([]string{"ID", "STATE", "EXIT", "TIME"}, keys...)...)
	if showsBest {
		table.Header = append(table.Header, "best "+ranked.Metric)
	}
	for _, name := range metrics {
		table.Header = append(table.Header, "last "+name)
	}
	for i, name := range table.Header {
		table.Header[i] = present.Safe(name)
	}
	for _, t := range trials {
		cells := []string{t.ID, stateCell(&t), optional(t.ExitCode, strconv.Itoa), present.Elapsed(t.StartedAt, t.FinishedAt)}
		for _, key := range keys {
			cells = append(cells, t.Params[key])
		}
		if showsBest {
			cells = append(cells, bestValue(&t, ranked.Metric, ranked.Direction))
		}
		for _, name := range metrics {
			cells = append(cells, lastValue(&t, name))
		}
		table.AddWithState(t.State, cells...)
	}
	return a.printSection(present.Safe(title), table)
}

// printMetrics prints the last value of each curve, and the best where that is another.
func (a *app) printMetrics(s *job.Status) {
	last := map[string]string{}
	best := map[string]string{}
	for _, name := range ranking.Metrics([]job.Status{*s}) {
		last[name] = lastValue(s, name)
		direction := ranking.DirectionOf(name)
		if value := bestValue(s, name, direction); direction != "" && value != "" && value != last[name] {
			best[name] = value + " (" + direction.Superlative() + ")"
		}
	}
	a.field("Metrics", pairs(last, "  "))
	a.field("Best", pairs(best, "  "))
}

func lastValue(s *job.Status, metric string) string {
	if value, ok := s.Metrics[metric]; ok {
		return present.Number(value)
	}
	if _, ok := s.MetricRanges[metric]; ok {
		return "diverged"
	}
	return ""
}

func bestValue(s *job.Status, metric string, direction ranking.Direction) string {
	if value, ok := ranking.BestValue(s, metric, direction); ok {
		return present.Number(value)
	}
	return ""
}
