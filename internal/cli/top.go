package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

func (a *app) topCommand() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "top [jobs|nodes]",
		Short: "Show how busy the GPUs are, and who holds them",
		Long: `Show each running job's use of GPUs, CPU and memory, or each node's GPUs and who holds them.
It is live on a terminal, and prints once elsewhere. A figure that could not be measured shows as "-".`,
		Args:      takes("jobs or nodes", 0, 1),
		ValidArgs: []string{"jobs", "nodes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			views := map[string]func(context.Context, *stint.Client, io.Writer) error{
				"": a.topJobs, "jobs": a.topJobs, "job": a.topJobs, "nodes": a.topNodes, "node": a.topNodes,
			}
			show := views[cmd.Flags().Arg(0)]
			if show == nil {
				return usagef("top shows jobs or nodes, not %q", args[0])
			}
			client, err := a.client()
			if err != nil {
				return err
			}
			if once || a.wantsData() || !canRedraw(a.stdout) {
				return show(cmd.Context(), client, a.stdout)
			}
			return a.live(cmd.Context(), 2*time.Second, func(ctx context.Context, w io.Writer) error { return show(ctx, client, w) })
		},
	}
	cmd.Flags().BoolVar(&once, "once", false, "print once, even on a terminal")
	return cmd
}

// jobUsage is the JSON of `top jobs`.
type jobUsage struct {
	ID        string         `json:"id"`
	Name      string         `json:"name"`
	State     job.State      `json:"state"`
	GPUsAsked int            `json:"gpusAsked"`
	GPUsHeld  int            `json:"gpusHeld"`
	Replicas  []replicaUsage `json:"replicas"`
	// Error says why the job could not be measured.
	Error string `json:"error,omitempty"`
}

type replicaUsage struct {
	Name string   `json:"name"`
	Node string   `json:"node"`
	GPUs []string `json:"gpus"`
	// Usage is the recent history, oldest first.
	Usage []job.Usage `json:"usage"`
}

func measure(ctx context.Context, client *stint.Client) ([]jobUsage, error) {
	active := job.Filter{States: []job.State{job.Running, job.Starting, job.Queued}}
	listed, err := client.List(ctx, active)
	if err != nil {
		return nil, err
	}
	var jobs []job.Status
	for _, status := range listed {
		if status.Sweep == nil || status.State == job.Queued {
			jobs = append(jobs, status)
			continue
		}
		trials, err := client.List(ctx, job.Filter{TrialsOf: status.ID, States: []job.State{job.Running, job.Starting}})
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, trials...)
	}
	slices.SortStableFunc(jobs, func(a, b job.Status) int {
		return cmp.Compare(slices.Index(active.States, a.State), slices.Index(active.States, b.State))
	})
	usages := make([]jobUsage, len(jobs))
	var group errgroup.Group
	group.SetLimit(8)
	for i, status := range jobs {
		usage := &usages[i]
		*usage = jobUsage{ID: status.ID, Name: status.Name, State: status.State, GPUsAsked: status.GPUs, Replicas: []replicaUsage{}}
		if status.State == job.Running {
			group.Go(func() error {
				if err := usage.fill(ctx, client.On(status.Target, "")); err != nil {
					usage.Error = err.Error()
				}
				return nil
			})
		}
	}
	return usages, cmp.Or(group.Wait(), context.Cause(ctx))
}

func (u *jobUsage) fill(ctx context.Context, client *stint.Client) error {
	j, err := client.Find(ctx, u.ID)
	if err != nil {
		return err
	}
	telemetry, err := j.Telemetry(ctx)
	for _, r := range j.Seen().Replicas {
		if r.State.Final() {
			continue
		}
		replica := replicaUsage{Name: r.Name, Node: r.Node, GPUs: append([]string{}, r.GPUs...), Usage: []job.Usage{}}
		if i := slices.IndexFunc(telemetry, func(t job.Telemetry) bool { return t.Replica == r.Name }); i >= 0 {
			history := telemetry[i].Usage
			replica.Usage = append(replica.Usage, history[max(len(history)-historyLength, 0):]...)
		}
		u.GPUsHeld += len(r.GPUs)
		u.Replicas = append(u.Replicas, replica)
	}
	// Not every backend names the devices, but a job that runs has what it asked for.
	u.GPUsHeld = cmp.Or(u.GPUsHeld, u.GPUsAsked)
	if errors.Is(err, job.ErrUnsupported) {
		return nil
	}
	return err
}

const historyLength = 16

func (a *app) topJobs(ctx context.Context, client *stint.Client, w io.Writer) error {
	usages, err := measure(ctx, client)
	if err != nil {
		return err
	}
	return a.print(usages, func() error {
		table := a.table("JOB", "NAME", "STATE", "HELD/ASKED", "REPLICA", "CPUS", "MEMORY", "GPU", "USE", "HISTORY", "GPU MEMORY")
		problems := ""
		for _, u := range usages {
			addUsageRows(table, u)
			if u.Error != "" {
				problems += present.Safe(u.ID+": "+u.Error) + "\n"
			}
		}
		if err := table.Write(w); err != nil {
			return err
		}
		_, err := io.WriteString(w, problems)
		return err
	})
}

// addUsageRows adds a row for each device of each replica, naming the job and the replica once.
func addUsageRows(table *present.Table, u jobUsage) {
	const ditto = " "
	jobCells := []string{u.ID, present.Shorten(u.Name, 24), string(u.State), fmt.Sprintf("%d/%d", u.GPUsHeld, u.GPUsAsked)}
	replicas := u.Replicas
	if len(replicas) == 0 {
		replicas = []replicaUsage{{}}
	}
	for _, r := range replicas {
		var latest job.Usage
		if len(r.Usage) > 0 {
			latest = r.Usage[len(r.Usage)-1]
		}
		replicaCells := []string{r.Name, optional(latest.CPUs, func(n float64) string { return fmt.Sprintf("%.1f", n) }), optional(latest.MemoryBytes, present.Size)}
		gpus := latest.GPUs
		for _, id := range r.GPUs[min(len(gpus), len(r.GPUs)):] {
			gpus = append(gpus, job.GPUUsage{ID: id})
		}
		if len(gpus) == 0 {
			gpus = []job.GPUUsage{{}}
		}
		for _, gpu := range gpus {
			memory := optional(gpu.MemoryBytes, present.Size)
			if total := optional(gpu.MemoryTotalBytes, present.Size); total != "" && memory != "" {
				memory += " / " + total
			}
			percent := optional(gpu.Percent, func(n float64) string { return fmt.Sprintf("%.0f%%", n) })
			table.AddWithState(u.State, slices.Concat(jobCells, replicaCells, []string{present.Shorten(gpu.ID, 12), percent, sparkline(r.Usage, gpu.ID), memory})...)
			jobCells = []string{ditto, ditto, ditto, ditto}
			replicaCells = []string{ditto, ditto, ditto}
		}
	}
}

// optional formats a value, or returns nothing where there is none.
func optional[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

// sparkline draws a device's use over time, with a dot where a sample is missing.
func sparkline(history []job.Usage, id string) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	var line []rune
	for _, sample := range history {
		bar := '·'
		if i := slices.IndexFunc(sample.GPUs, func(g job.GPUUsage) bool { return g.ID == id }); i >= 0 && sample.GPUs[i].Percent != nil {
			bar = bars[max(0, min(int(*sample.GPUs[i].Percent/100*float64(len(bars))), len(bars)-1))]
		}
		line = append(line, bar)
	}
	return strings.TrimLeft(string(line), "·")
}

func (a *app) topNodes(ctx context.Context, client *stint.Client, w io.Writer) error {
	nodes, err := client.Nodes(ctx)
	if err != nil {
		return err
	}
	return a.print(nodes, func() error {
		table := a.table("NODE", "STATE", "GPU TYPE", "GPUS", "BUSY", "FREE", "HELD BY")
		for _, n := range nodes {
			var holders []string
			for _, h := range n.Holders {
				name := h.Name
				if h.Job != "" && h.Job != h.Name {
					name = h.Job + " " + present.Shorten(h.Name, 24)
				}
				holders = append(holders, name+": "+words.Count(h.GPUs, "GPU"))
			}
			free := optional(n.GPUsBusy, func(busy int) string { return strconv.Itoa(max(n.GPUs-busy, 0)) })
			table.Add(n.Name, n.State, n.GPUType, strconv.Itoa(n.GPUs), optional(n.GPUsBusy, strconv.Itoa), free, strings.Join(holders, ", "))
		}
		return table.Write(w)
	})
}

func (a *app) queuesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "queues",
		Short: "Show the queues: what runs, what waits, quota and use",
		Args:  noArgs,
		RunE: a.withClient(func(ctx context.Context, client *stint.Client) error {
			queues, err := client.Queues(ctx)
			if err != nil {
				return err
			}
			table := a.table("QUEUE", "SHARE", "RUNNING", "WAITING", "USED/QUOTA", "NOTE")
			for _, q := range queues {
				table.Add(q.Name, q.Share, strconv.Itoa(q.Running), strconv.Itoa(q.Waiting), quotaCell(q.Quotas), q.Note)
			}
			return a.printTable(queues, table)
		}),
	}
}

func quotaCell(quotas []job.Quota) string {
	var texts []string
	for _, q := range quotas {
		format := present.Number
		if q.Resource == "memory" || q.Resource == "ephemeral-storage" || strings.HasPrefix(q.Resource, "hugepages-") {
			format = func(bytes float64) string { return strings.ReplaceAll(present.Size(int64(bytes)), " ", "") }
		}
		text := q.Resource + " " + format(q.Used)
		if q.Limit != nil {
			text += "/" + format(*q.Limit)
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, ", ")
}
