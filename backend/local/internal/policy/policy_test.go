package policy

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

type option func(*Job)

func newJob(id string, gpus int, options ...option) *Job {
	j := &Job{ID: id, Queue: "default", Share: "default", Group: id}
	if gpus > 0 {
		j.GPUs = []Want{{Count: gpus, From: FirstDevices(MaxDevices)}}
	}
	for _, apply := range options {
		apply(j)
	}
	return j
}

func priority(n int) option        { return func(j *Job) { j.Priority = n } }
func share(name string) option     { return func(j *Job) { j.Share = name } }
func queue(name string) option     { return func(j *Job) { j.Queue = name } }
func cpus(n int64) option          { return func(j *Job) { j.MilliCPUs = 1000 * n } }
func limit(d time.Duration) option { return func(j *Job) { j.Limit = d } }
func from(d Devices) option        { return func(j *Job) { j.GPUs[0].From = d } }
func group(id string, at int) option {
	return func(j *Job) {
		j.Group = id
		j.GroupLimit = at
	}
}

// machineRunning has 8 slots, 8 CPUs and 4 GPUs, which go to the jobs in order. The last job is the youngest.
func machineRunning(jobs ...*Job) *State {
	s := &State{Now: epoch, Config: Config{Slots: 8, MilliCPUs: 8000, Memory: 1 << 30, GPUs: FirstDevices(4), HalfLife: time.Hour}}
	free := s.GPUs
	for i, j := range jobs {
		devices := Union(assign(j.GPUs, free, 0))
		free &^= devices
		s.Running = append(s.Running, Running{Job: j, Devices: devices, Since: epoch.Add(time.Duration(i-len(jobs)) * time.Second)})
	}
	return s
}

func (d Decision) String() string {
	var parts []string
	for _, start := range d.Starts {
		parts = append(parts, "start "+start.Job.ID)
	}
	for _, p := range d.Preemptions {
		parts = append(parts, fmt.Sprintf("stop %s for %s", p.Victim.ID, p.For.ID))
	}
	return strings.Join(parts, ", ")
}

func TestDecide(t *testing.T) {
	type jobs = []*Job
	preemption := func(s *State) { s.Preemption = true }
	quotas := func(s *State) { s.Shares = map[string]Share{"a": {Quota: 2}, "b": {Quota: 2}} }
	for name, c := range map[string]struct {
		running, waiting jobs
		adjust           func(*State)
		want             string
		// obstacle is that of the last job that waits.
		obstacle Obstacle
	}{
		"priority goes before age": {
			waiting: jobs{newJob("old", 4), newJob("urgent", 4, priority(1))}, want: "start urgent", obstacle: GPUs,
		},
		"the share with less recent use goes first": {
			waiting: jobs{newJob("a1", 4, share("a")), newJob("b1", 4, share("b"))},
			adjust:  func(s *State) { s.Usage = map[string]Usage{"a": {Seconds: 100, At: epoch}} }, want: "start b1", obstacle: GPUs,
		},
		"shares take turns within a pass": {
			waiting: jobs{newJob("a1", 2, share("a")), newJob("a2", 2, share("a")), newJob("b1", 2, share("b"))},
			want:    "start a1, start b1", obstacle: GPUs,
		},
		"a small job does not take what a large one waits for": {
			running: jobs{newJob("r", 2)}, waiting: jobs{newJob("large", 4), newJob("small", 1)}, obstacle: Reserved,
		},
		"a job without GPUs passes one that waits for them": {
			running: jobs{newJob("r", 4, cpus(4))}, waiting: jobs{newJob("large", 4, cpus(4)), newJob("cpu", 0, cpus(4))},
			adjust: func(s *State) { s.Slots = 2 }, want: "start cpu", obstacle: GPUs,
		},
		"a job that ends in time backfills": {
			running: jobs{newJob("r", 2, limit(time.Hour))},
			waiting: jobs{newJob("large", 4), newJob("long", 1, limit(2*time.Hour)), newJob("short", 1, limit(time.Minute))},
			want:    "start short", obstacle: Reserved,
		},
		"a job backfills what the large one cannot need": {
			running: jobs{newJob("r", 3)}, waiting: jobs{newJob("large", 3), newJob("small", 1)}, want: "start small", obstacle: GPUs,
		},
		"GPUs of another type are not reserved": {
			running: jobs{newJob("r", 1)}, waiting: jobs{newJob("large", 2, from(0b0011)), newJob("other", 2)}, want: "start other", obstacle: GPUs,
		},
		"a job that other programs hold up reserves nothing": {
			waiting: jobs{newJob("large", 4), newJob("small", 3)}, adjust: func(s *State) { s.Foreign = 0b0001 }, want: "start small", obstacle: Foreign,
		},
		"a full queue does not hold up another": {
			running: jobs{newJob("r", 1, queue("q"))},
			waiting: jobs{newJob("large", 2, queue("q")), newJob("small", 1, queue("q")), newJob("free", 3)},
			adjust:  func(s *State) { s.Queues = map[string]Queue{"q": {GPUs: 2}} }, want: "start free", obstacle: Reserved,
		},
		"a sweep keeps to its limit": {
			running: jobs{newJob("s.0", 0, group("s", 2))},
			waiting: jobs{newJob("s.1", 0, group("s", 2)), newJob("s.2", 0, group("s", 2)), newJob("other", 0)},
			want:    "start s.1, start other", obstacle: GroupLimit,
		},
		"a job that no longer fits holds up none": {
			waiting: jobs{newJob("huge", 5), newJob("small", 4)}, want: "start small", obstacle: TooLarge,
		},
		"preemption is off by default": {
			running: jobs{newJob("low", 4)}, waiting: jobs{newJob("high", 1, priority(1))}, obstacle: GPUs,
		},
		"the youngest of the lowest priority makes way": {
			running: jobs{newJob("old", 1), newJob("young", 1), newJob("middle", 2, priority(1))}, waiting: jobs{newJob("high", 1, priority(2))},
			adjust: preemption, want: "stop young for high", obstacle: Stopping,
		},
		"nothing is preempted in vain": {
			running: jobs{newJob("low", 2), newJob("equal", 2, priority(1))}, waiting: jobs{newJob("high", 3, priority(1))},
			adjust: preemption, obstacle: GPUs,
		},
		"room that is being made is not made twice or given away": {
			running: jobs{newJob("a", 1), newJob("b", 2)}, waiting: jobs{newJob("high", 3, priority(1)), newJob("low", 1)},
			adjust: func(s *State) {
				s.Preemption = true
				s.Running[1].Stopping = true
			}, obstacle: GPUs,
		},
		"idle quota is lent": {
			waiting: jobs{newJob("a1", 2, share("a")), newJob("a2", 2, share("a"))}, adjust: quotas, want: "start a1, start a2",
		},
		"lent quota is taken back, whatever the priority": {
			running: jobs{newJob("a1", 2, share("a"), priority(9)), newJob("a2", 2, share("a"), priority(9))},
			waiting: jobs{newJob("b1", 2, share("b"))}, adjust: quotas, want: "stop a2 for b1", obstacle: Stopping,
		},
		"priority does not preempt another share's quota": {
			running: jobs{newJob("a1", 2, share("a")), newJob("b1", 2, share("b"))}, waiting: jobs{newJob("c1", 1, share("c"), priority(9))},
			adjust: func(s *State) {
				quotas(s)
				preemption(s)
			}, obstacle: GPUs,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := machineRunning(c.running...)
			s.Waiting = c.waiting
			if c.adjust != nil {
				c.adjust(s)
			}
			if got := Decide(s).String(); got != c.want {
				t.Errorf("decided %q, want %q", got, c.want)
			}
			obstacle := None
			for _, wait := range Explain(s) {
				obstacle = wait.Obstacle
			}
			if obstacle != c.obstacle {
				t.Errorf("the last obstacle is %d, want %d", obstacle, c.obstacle)
			}
		})
	}
}

func TestAssignMovesAReplicaThatCanDoWithAnotherGPU(t *testing.T) {
	got := assign([]Want{{Count: 1, From: 0b11}, {Count: 1, From: 0b01}}, 0b11, 0)
	if len(got) != 2 || got[0] != 0b10 || got[1] != 0b01 {
		t.Errorf("got %b", got)
	}
}

func TestUseHalvesInAHalfLife(t *testing.T) {
	s := machineRunning()
	charged := s.Charge(Usage{}, Running{Job: newJob("j", 2), Since: epoch.Add(-time.Second)}, epoch)
	s.Now = epoch.Add(s.HalfLife)
	s.Usage = map[string]Usage{"default": charged}
	if got := s.RecentUse()["default"]; math.Abs(got-1) > 0.001 {
		t.Errorf("2 GPU-seconds count as %v, want 1", got)
	}
}
