package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
)

// queueView is the machine and its jobs as the scheduler sees them.
type queueView struct {
	*jobdb.Queue
	// others is empty until lookAtGPUs.
	others machine.Others
}

func (d *localDriver) readQueue(ctx context.Context) (*queueView, error) {
	q := &queueView{Queue: jobdb.EmptyQueue(machine.Machine{Settings: d.settings}, time.Now())}
	err := d.view(ctx, func(tx *jobdb.Tx) error {
		q.Queue = tx.Queue()
		return nil
	})
	if err != nil {
		return nil, err
	}
	q.Classify()
	return q, nil
}

// lookAtGPUs asks the driver, which is slow, as the scheduler would.
func (q *queueView) lookAtGPUs(ctx context.Context) {
	m := &q.Machine
	if m.Watched() {
		q.others = m.Look(ctx, q.HeldGPUs())
	} else if survey, err := m.FindGPUs(ctx, m.Depth()); err == nil {
		q.others = m.OthersIn(survey, q.HeldGPUs())
	} else if m.Settings.GPUs == nil && !errors.Is(err, gpu.ErrNoDriver) {
		q.others.Err = err
	}
	q.Config = m.Config()
	q.Foreign = q.others.Taken()
}

// glanceTime is how long a table waits for the driver.
const glanceTime = 8 * time.Second

// glance reads the queue and the GPUs for a table.
func (d *localDriver) glance(ctx context.Context) (*queueView, error) {
	q, err := d.readQueue(ctx)
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, glanceTime)
	defer cancel()
	q.lookAtGPUs(limited)
	return q, ctx.Err()
}

// troubles says what keeps GPUs from being handed out, apart from their use.
func (q *queueView) troubles() (found []string) {
	if problems := q.Machine.Problems(); problems != "" {
		found = append(found, problems)
	}
	if q.others.Unknown != 0 {
		found = append(found, unknownUse(q.others))
	} else if q.others.Err != nil {
		found = append(found, q.others.Err.Error())
	}
	return found
}

func (d *localDriver) Nodes(ctx context.Context) ([]job.Node, error) {
	q, err := d.glance(ctx)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	node := job.Node{
		Name: cmp.Or(host, "localhost"), State: "ready", GPUType: strings.Join(q.Machine.Types(), ", "),
		GPUs: q.GPUs.Len(), Holders: []job.Holder{},
	}
	if q.others.Err == nil {
		node.GPUsBusy = new(((q.HeldGPUs() | q.others.Busy) & q.GPUs).Len())
	}
	for _, trouble := range q.troubles() {
		node.State = "degraded"
		d.target.Notify(trouble)
	}
	for _, j := range q.Jobs {
		if j.Current != nil && j.PolicyRunning().Devices != 0 {
			node.Holders = append(node.Holders, job.Holder{Job: j.ID, Name: j.Name, GPUs: j.PolicyRunning().Devices.Len()})
		}
	}
	byProgram := map[string]policy.Devices{}
	for _, p := range q.others.Programs {
		byProgram[p.String()] |= policy.Device(p.GPU)
	}
	for _, name := range slices.Sorted(maps.Keys(byProgram)) {
		node.Holders = append(node.Holders, job.Holder{Name: name, GPUs: byProgram[name].Len()})
	}
	return []job.Node{node}, nil
}

// totals is the number of jobs in a queue or share, and what they hold.
type totals struct {
	running, waiting, gpus int
	milliCPUs, memory      int64
}

// totalsBy adds up the jobs for each value of key. Each of the declared names is there even if it has no job.
func totalsBy[T any](jobs []*jobdb.JobRecord, declared map[string]T, key func(*policy.Job) string) map[string]totals {
	all := map[string]totals{}
	for name := range declared {
		all[name] = totals{}
	}
	for _, j := range jobs {
		if j.Sweep != nil {
			continue
		}
		t := all[key(j.PolicyJob())]
		if j.Current == nil {
			t.waiting++
		} else {
			t.add(j.PolicyRunning())
		}
		all[key(j.PolicyJob())] = t
	}
	return all
}

func (t *totals) add(r policy.Running) {
	t.running++
	t.gpus += r.GPUCount()
	t.milliCPUs += r.MilliCPUs
	t.memory += r.Memory
}

// Queues lists the queues. If there is any share but the default one, it then lists the shares.
func (d *localDriver) Queues(ctx context.Context) (list []job.Queue, _ error) {
	q, err := d.glance(ctx)
	if err != nil {
		return nil, err
	}
	queues := totalsBy(q.Jobs, q.Queues, func(j *policy.Job) string { return j.Queue })
	if _, ok := queues[machine.Default]; !ok {
		queues[machine.Default] = totals{}
	}
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		list = append(list, q.queueRow(name, queues[name]))
	}
	shares := totalsBy(q.Jobs, q.Shares, func(j *policy.Job) string { return j.Share })
	names := slices.Sorted(maps.Keys(shares))
	if len(q.Shares) == 0 && slices.Equal(names, []string{machine.Default}) {
		return list, nil
	}
	use := q.RecentUse()
	allUse := 0.0
	for _, seconds := range use {
		allUse += seconds
	}
	for _, name := range names {
		list = append(list, q.shareRow(name, shares[name], use[name]/cmp.Or(allUse, 1)))
	}
	return list, nil
}

func quota[N int | int64 | float64](resource string, used, limit N) job.Quota {
	return job.Quota{Resource: resource, Used: float64(used), Limit: new(float64(limit))}
}

func (q *queueView) queueRow(name string, t totals) job.Queue {
	limit := q.Queues[name]
	row := job.Queue{Name: name, Running: t.running, Waiting: t.waiting}
	if gpus := q.GPUs.Len(); gpus > 0 {
		row.Quotas = append(row.Quotas, quota("gpus", t.gpus, min(cmp.Or(limit.GPUs, gpus), gpus)))
	}
	row.Quotas = append(row.Quotas,
		quota("slots", t.running, min(cmp.Or(limit.Slots, q.Slots), q.Slots)),
		quota("cpus", float64(t.milliCPUs)/1000, float64(q.MilliCPUs)/1000),
		quota("memory", t.memory, q.Memory),
	)
	notes := q.troubles()
	if n := q.others.Busy.Len(); n > 0 {
		notes = append(notes, "other programs use "+words.Count(n, "GPU"))
	}
	row.Note = strings.Join(notes, "; ")
	return row
}

func (q *queueView) shareRow(name string, t totals, partOfUse float64) job.Queue {
	share := q.Shares[name]
	row := job.Queue{Name: "*", Share: name, Running: t.running, Waiting: t.waiting, Quotas: []job.Quota{quota("gpus", t.gpus, share.Quota)}}
	row.Note = fmt.Sprintf("weight %g, %.0f%% of recent use", cmp.Or(share.Weight, 1), 100*partOfUse)
	if share.Quota == 0 {
		row.Quotas[0].Limit = nil
	} else if t.gpus > share.Quota {
		row.Note += ", borrows " + words.Count(t.gpus-share.Quota, "GPU")
	}
	return row
}
