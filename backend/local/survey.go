package local

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/job"
)

// survey is the machine and its queue as the scheduler sees them.
type survey struct {
	machine machine.Machine
	state   *policy.State
	// entries holds the jobs, sweeps and trials that are queued or running.
	entries []*ledger.Entry
	// others are the programs on the GPUs that no job holds, and othersErr why they are not known.
	others    []machine.Program
	othersErr error
}

// survey asks nvidia-smi, which is slow, only withGPUs.
func (d *localDriver) survey(ctx context.Context, withGPUs bool) (*survey, error) {
	s := &survey{machine: machine.Machine{Settings: d.settings}}
	s.state = &policy.State{Config: s.machine.Config(), Now: time.Now()}
	err := d.view(ctx, func(tx *ledger.Tx) (err error) {
		s.entries, err = tx.Live()
		if err != nil {
			return err
		}
		s.machine, s.state, err = tx.PolicyState()
		if err == nil {
			tx.Enlist(s.state, s.entries)
		}
		return err
	})
	if err != nil || !withGPUs {
		return s, err
	}
	if len(s.machine.Found) == 0 {
		_ = d.findGPUs(ctx, &s.machine) // Doctor tells why there are none
		s.state.Config = s.machine.Config()
	}
	s.others, s.othersErr = s.machine.Programs(ctx)
	usable := s.state.GPUs &^ heldGPUs(s.state)
	s.others = slices.DeleteFunc(s.others, func(p machine.Program) bool { return policy.Device(p.GPU)&usable == 0 })
	s.state.Foreign = machine.Busy(s.others)
	return s, nil
}

func heldGPUs(state *policy.State) (held policy.Devices) {
	for _, r := range state.Running {
		held |= r.Devices
	}
	return held
}

func programName(p machine.Program) string {
	if p.PID == 0 {
		return filepath.Base(p.Name)
	}
	return fmt.Sprintf("%s (pid %d)", filepath.Base(p.Name), p.PID)
}

func (d *localDriver) Nodes(ctx context.Context) ([]job.Node, error) {
	s, err := d.survey(ctx, true)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	node := job.Node{
		Name: cmp.Or(host, "localhost"), State: "ready", GPUType: strings.Join(s.machine.Types(), ", "),
		GPUs: s.state.GPUs.Len(), Holders: []job.Holder{},
	}
	if s.othersErr == nil {
		node.GPUsBusy = new((heldGPUs(s.state) | s.state.Foreign).Len())
	} else {
		d.target.Notify(s.othersErr.Error())
	}
	for _, e := range s.entries {
		if e.Run != nil && e.Running().Devices != 0 {
			node.Holders = append(node.Holders, job.Holder{Job: e.ID, Name: e.Name, GPUs: e.Running().Devices.Len()})
		}
	}
	byProgram := map[string]policy.Devices{}
	for _, p := range s.others {
		byProgram[programName(p)] |= policy.Device(p.GPU)
	}
	for _, name := range slices.Sorted(maps.Keys(byProgram)) {
		node.Holders = append(node.Holders, job.Holder{Name: name, GPUs: byProgram[name].Len()})
	}
	return []job.Node{node}, nil
}

// tally counts the jobs of a queue or share, and what they hold.
type tally struct {
	running, waiting, gpus int
	milliCPUs, memory      int64
}

func (t *tally) add(e *ledger.Entry) {
	if e.Run == nil {
		t.waiting++
		return
	}
	r := e.Running()
	t.running++
	t.gpus += r.GPUCount()
	t.milliCPUs += r.MilliCPUs
	t.memory += r.Memory
}

func quota[N int | int64 | float64](resource string, used, limit N) job.Quota {
	return job.Quota{Resource: resource, Used: float64(used), Limit: new(float64(limit))}
}

// Queues lists the queues and then, where there is more than the default one, the shares, which span them.
func (d *localDriver) Queues(ctx context.Context) ([]job.Queue, error) {
	s, err := d.survey(ctx, true)
	if err != nil {
		return nil, err
	}
	queues := map[string]*tally{machine.Default: {}}
	shares := map[string]*tally{}
	in := func(tallies map[string]*tally, name string) *tally {
		if tallies[name] == nil {
			tallies[name] = &tally{}
		}
		return tallies[name]
	}
	for name := range s.state.Queues {
		in(queues, name)
	}
	for name := range s.state.Shares {
		in(shares, name)
	}
	for _, e := range s.entries {
		if e.Sweep == nil {
			in(queues, e.Job().Queue).add(e)
			in(shares, e.Job().Share).add(e)
		}
	}

	var list []job.Queue
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		list = append(list, s.queueRow(name, queues[name]))
	}
	if len(shares) == 1 && shares[machine.Default] != nil && len(s.state.Shares) == 0 {
		return list, nil
	}
	use := s.state.RecentUse()
	total := 0.0
	for _, seconds := range use {
		total += seconds
	}
	for _, name := range slices.Sorted(maps.Keys(shares)) {
		t := shares[name]
		share := s.state.Shares[name]
		row := job.Queue{Name: "*", Share: name, Running: t.running, Waiting: t.waiting, Quotas: []job.Quota{{Resource: "gpus", Used: float64(t.gpus)}}}
		row.Note = fmt.Sprintf("weight %g, %.0f%% of recent use", cmp.Or(share.Weight, 1), 100*use[name]/cmp.Or(total, 1))
		if share.Quota > 0 {
			row.Quotas[0].Limit = new(float64(share.Quota))
			if t.gpus > share.Quota {
				row.Note += ", borrows " + count(t.gpus-share.Quota, "GPU")
			}
		}
		list = append(list, row)
	}
	return list, nil
}

func (s *survey) queueRow(name string, t *tally) job.Queue {
	c := &s.state.Config
	limit := s.state.Queues[name]
	row := job.Queue{Name: name, Running: t.running, Waiting: t.waiting}
	if gpus := c.GPUs.Len(); gpus > 0 {
		row.Quotas = append(row.Quotas, quota("gpus", t.gpus, min(cmp.Or(limit.GPUs, gpus), gpus)))
	}
	row.Quotas = append(row.Quotas,
		quota("slots", t.running, min(cmp.Or(limit.Slots, c.Slots), c.Slots)),
		quota("cpus", float64(t.milliCPUs)/1000, float64(c.MilliCPUs)/1000),
		quota("memory", t.memory, c.Memory),
	)
	if n := s.state.Foreign.Len(); n > 0 {
		row.Note = "other programs use " + count(n, "GPU")
	}
	return row
}
