package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

type lsOptions struct {
	filter            job.Filter
	states, labels    []string
	allTargets, watch bool
}

func (a *app) lsCommand() *cobra.Command {
	var o lsOptions
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List jobs, newest first",
		Args:    noArgs,
		PreRunE: func(*cobra.Command, []string) error { return a.prepareFilter(&o) },
		RunE:    a.withClient(func(ctx context.Context, client *stint.Client) error { return a.ls(ctx, client, o) }),
	}
	flags := cmd.Flags()
	flags.IntVar(&o.filter.Limit, "limit", 50, "show at most this `number`; 0 shows all")
	flags.StringSliceVar(&o.states, "state", nil, "only jobs in one of these `states`")
	flags.StringArrayVar(&o.labels, "label", nil, "only jobs with this label, as `K=V`")
	flags.StringVar(&o.filter.Queue, "queue", "", "only jobs in this `queue`")
	flags.StringVar(&o.filter.Name, "name", "", "only jobs of this `name`")
	flags.StringVar(&o.filter.Kind, "kind", "", "only jobs of this `kind`")
	flags.StringVar(&o.filter.Share, "share", "", "only jobs in this fair-share `account`")
	flags.StringVar(&o.filter.QuotaShare, "quota-share", "", "only jobs in this quota `share` of AWS Batch")
	momentFlag(flags, &o.filter.Since, "since", "only jobs created since this `age` or time")
	momentFlag(flags, &o.filter.Before, "before", "only jobs created before this `age` or time")
	flags.BoolVarP(&o.filter.AllNamespaces, "all-namespaces", "A", false, "list every Kubernetes namespace")
	flags.BoolVar(&o.allTargets, "all-targets", false, "list every target")
	flags.BoolVarP(&o.watch, "watch", "w", false, "keep listing as jobs change")
	completeFlag(cmd, "state", oneOf(job.States()...))
	completeFlag(cmd, "kind", oneOf(kinds...))
	return cmd
}

func (a *app) prepareFilter(o *lsOptions) error {
	if o.filter.Limit < 0 {
		return usagef("--limit cannot be negative")
	}
	if !o.filter.Before.IsZero() && !o.filter.Since.Before(o.filter.Before) {
		return usagef("--since must be earlier than --before, as in --since 7d --before 1d")
	}
	for _, text := range o.states {
		state := job.State(strings.ToLower(text))
		if !slices.Contains(job.States(), state) {
			return usagef("unknown state %q: use one of %s", text, strings.Trim(fmt.Sprint(job.States()), "[]"))
		}
		o.filter.States = append(o.filter.States, state)
	}
	o.filter.Labels = map[string]string{}
	for _, text := range o.labels {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return usagef("--label %q is not KEY=VALUE", text)
		}
		o.filter.Labels[key] = value
	}
	if o.allTargets && a.target+a.namespace != "" {
		return usagef("--all-targets cannot go with --on or -n")
	}
	return nil
}

func (a *app) ls(ctx context.Context, client *stint.Client, o lsOptions) error {
	if o.watch {
		return a.watchList(ctx, client, o)
	}
	jobs, failures, err := list(ctx, client, o)
	if err != nil {
		return err
	}
	if err := a.print(jobs, func() error { return a.jobTable(a.stdout, jobs, o) }); err != nil {
		return err
	}
	for _, failure := range failures {
		a.printError(failure)
	}
	return exitWith(min(len(failures), 1))
}

// list returns the jobs of one target or, side by side, of all. One that fails does not hide the others.
func list(ctx context.Context, client *stint.Client, o lsOptions) (jobs []job.Status, failures []error, err error) {
	if !o.allTargets {
		return listTarget(ctx, client, o.filter)
	}
	jobs = []job.Status{}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, target := range client.Targets() {
		group.Go(func() {
			found, problems, err := listTarget(ctx, client.On(target.Name, ""), o.filter)
			mu.Lock()
			defer mu.Unlock()
			// Most machines have neither the kubeconfig nor the sbatch that an implicit target needs.
			chosen := !target.Implicit || target.Default
			lacksShares := errors.Is(err, job.ErrUnsupported) && o.filter.Share+o.filter.QuotaShare != ""
			if err != nil && chosen && !lacksShares {
				problems = append(problems, err)
			}
			for _, problem := range problems {
				failures = append(failures, fmt.Errorf("%s: %w", target.Name, problem))
			}
			jobs = append(jobs, found...)
		})
	}
	group.Wait()
	slices.SortFunc(jobs, func(a, b job.Status) int { return b.CreatedAt.Compare(a.CreatedAt) })
	if o.filter.Limit > 0 {
		jobs = jobs[:min(len(jobs), o.filter.Limit)]
	}
	return jobs, failures, nil
}

// listTarget returns one target's jobs, with a failure if its scheduler did not answer.
func listTarget(ctx context.Context, client *stint.Client, filter job.Filter) (jobs []job.Status, failures []error, err error) {
	if jobs, err = client.List(ctx, filter); jobs == nil {
		return nil, nil, err
	}
	for _, status := range jobs {
		if unconfirmed := status.Unconfirmed; err == nil && unconfirmed != nil && !unconfirmed.Permanent {
			err = fmt.Errorf("some states are not confirmed, and are only what the jobs' records show: %s", unconfirmed.Message)
		}
	}
	if err != nil {
		failures = []error{err}
	}
	return jobs, failures, nil
}

// watchList redraws the table on a terminal. Elsewhere it prints the jobs that changed.
func (a *app) watchList(ctx context.Context, client *stint.Client, o lsOptions) error {
	if canRedraw(a.stdout) && !a.wantsData() {
		return a.live(ctx, 2*time.Second, func(ctx context.Context, w io.Writer) error {
			jobs, failures, err := list(ctx, client, o)
			if err != nil {
				return err
			}
			for _, failure := range failures {
				fmt.Fprintln(w, present.Safe(failure.Error()))
			}
			return a.jobTable(w, jobs, o)
		})
	}
	var seen map[string]string
	failing := false
	return repeat(ctx, time.Second, func() error {
		jobs, failures, err := list(ctx, client, o)
		if err != nil {
			return err
		}
		if len(failures) > 0 && !failing {
			a.printError(errors.Join(failures...))
		}
		failing = len(failures) > 0
		first := seen == nil
		now := map[string]string{}
		changed := slices.DeleteFunc(jobs, func(j job.Status) bool {
			key := j.Target + "/" + j.Namespace + "/" + j.ID
			now[key] = stateCell(&j) + strconv.Itoa(j.Attempt)
			return seen[key] == now[key]
		})
		seen = now
		if len(changed) == 0 && !first {
			return nil
		}
		if a.format == "yaml" {
			a.printf("---\n")
		}
		return a.print(changed, func() error {
			var table bytes.Buffer
			_ = a.jobTable(&table, changed, o) // a buffer takes all
			if !first {
				_, _ = table.ReadString('\n') // the header was printed the first time
			}
			_, err := table.WriteTo(a.stdout)
			return err
		})
	})
}

type column struct {
	title string
	shown bool
	cell  func(*job.Status) string
}

func (a *app) jobTable(w io.Writer, jobs []job.Status, o lsOptions) error {
	some := func(has func(job.Status) bool) bool { return a.wide() || slices.ContainsFunc(jobs, has) }
	columns := slices.DeleteFunc([]column{
		{"ID", true, func(j *job.Status) string { return j.ID }},
		{"NAME", true, func(j *job.Status) string { return j.Name }},
		{"TARGET", o.allTargets || a.wide(), func(j *job.Status) string { return j.Target }},
		{"NAMESPACE", o.filter.AllNamespaces, func(j *job.Status) string { return j.Namespace }},
		{"KIND", some(func(j job.Status) bool { return j.Kind != "job" }), func(j *job.Status) string { return j.Kind }},
		{"STATE", true, stateCell},
		{"EXIT", true, func(j *job.Status) string { return optional(j.ExitCode, strconv.Itoa) }},
		{"GPUS", some(func(j job.Status) bool { return j.GPUs > 0 }), func(j *job.Status) string { return strconv.Itoa(j.GPUs) }},
		{"TIME", true, func(j *job.Status) string { return present.Elapsed(j.StartedAt, j.FinishedAt) }},
		{"AGE", true, func(j *job.Status) string { return present.Duration(time.Since(j.CreatedAt)) }},
		{"QUEUE", a.wide(), func(j *job.Status) string { return j.Queue }},
		{"PRIORITY", a.wide(), func(j *job.Status) string { return strconv.Itoa(j.Priority) }},
		{"ATTEMPT", a.wide(), func(j *job.Status) string { return strconv.Itoa(j.Attempt) }},
		{"LABELS", a.wide(), func(j *job.Status) string { return pairs(j.Labels, ",") }},
		{"MESSAGE", a.wide(), func(j *job.Status) string { return j.Message }},
	}, func(c column) bool { return !c.shown })
	table := a.table()
	for _, c := range columns {
		table.Header = append(table.Header, c.title)
	}
	for i := range jobs {
		cells := make([]string, len(columns))
		for k, c := range columns {
			cells[k] = c.cell(&jobs[i])
		}
		table.AddWithState(jobs[i].State, cells...)
	}
	return table.Write(w)
}

func stateCell(status *job.Status) string {
	cell := string(status.State)
	switch {
	case status.Sweep != nil:
		cell += " (" + sweepCounts(status.Sweep) + ")"
	case status.State == job.Failed && status.Reason != "" && status.Reason != job.ReasonError,
		status.State == job.Starting && status.Reason != "" && status.Reason != job.ReasonStarting,
		status.Reason == job.ReasonNodeLost:
		cell += " (" + string(status.Reason) + ")"
	}
	switch {
	case status.Unconfirmed == nil:
		return cell
	case status.Unconfirmed.Reason == job.ReasonOtherCluster:
		return cell + " (not confirmed: on another cluster)"
	}
	return cell + " (not confirmed)"
}

func sweepCounts(sweep *job.SweepStatus) string {
	var counts []string
	for _, state := range job.States() {
		if n := sweep.Counts[state]; n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, state))
		}
	}
	return words.Count(sweep.Total, "trial") + ": " + strings.Join(counts, ", ")
}

func pairs(m map[string]string, separator string) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		texts = append(texts, key+"="+m[key])
	}
	return strings.Join(texts, separator)
}
