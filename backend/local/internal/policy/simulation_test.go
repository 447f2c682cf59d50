package policy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"
)

// world plays the scheduler's part around the real policy, in simulated time, and checks each decision.
type world struct {
	*State
	t       *testing.T
	random  *rand.Rand
	ages    map[*Job]int
	ends    map[*Job]time.Time
	lengths map[*Job]time.Duration
	// gpuSeconds is what each share has had.
	gpuSeconds  map[string]float64
	preemptions int
}

const grace = 30 * time.Second

func newWorld(t *testing.T, seed uint64, c Config) *world {
	return &world{
		State: &State{Config: c, Now: epoch, Usage: map[string]Usage{}}, t: t, random: rand.New(rand.NewPCG(seed, 0)),
		ages: map[*Job]int{}, ends: map[*Job]time.Time{}, lengths: map[*Job]time.Duration{}, gpuSeconds: map[string]float64{},
	}
}

func (w *world) submit(j *Job, length time.Duration) {
	w.lengths[j] = length
	age := len(w.ages)
	w.ages[j] = age
	w.Waiting = append(w.Waiting, j)
}

func (w *world) minutes(low, high int) time.Duration {
	return time.Duration(60*low+w.random.IntN(60*(high-low))) * time.Second
}

// step makes a decision and moves on to the next end of a job. It reports whether any job ran.
func (w *world) step() bool {
	decision := Decide(w.State)
	w.checkDecision(decision)
	for _, p := range decision.Preemptions {
		w.Running[slices.IndexFunc(w.Running, func(r Running) bool { return r.Job == p.Victim })].Stopping = true
		w.ends[p.Victim] = w.Now.Add(grace)
		w.preemptions++
	}
	for _, start := range decision.Starts {
		w.Waiting = slices.DeleteFunc(w.Waiting, func(j *Job) bool { return j == start.Job })
		w.Running = append(w.Running, Running{Job: start.Job, Since: w.Now, Devices: Union(start.Devices)})
		w.ends[start.Job] = w.Now.Add(w.lengths[start.Job])
	}
	w.checkCapacity()
	if len(w.Running) == 0 {
		return false
	}
	ended := slices.MinFunc(w.Running, func(a, b Running) int { return w.ends[a.Job].Compare(w.ends[b.Job]) })
	w.Now = w.ends[ended.Job]
	w.Running = slices.DeleteFunc(w.Running, func(r Running) bool { return r.Job == ended.Job })
	w.Usage[ended.Share] = w.Charge(w.Usage[ended.Share], ended, w.Now)
	w.gpuSeconds[ended.Share] += float64(ended.GPUCount()) * w.Now.Sub(ended.Since).Seconds()
	if ended.Stopping {
		w.Waiting = append(w.Waiting, ended.Job)
		slices.SortFunc(w.Waiting, func(a, b *Job) int { return w.ages[a] - w.ages[b] })
	}
	return true
}

// fits is a check of its own that jobs can run together, given that each may use any GPU.
func (w *world) fits(jobs []*Job) bool {
	var milliCPUs, memory int64
	gpus := 0
	queues := map[string]Queue{}
	groups := map[string]int{}
	for _, j := range jobs {
		milliCPUs = milliCPUs + j.MilliCPUs
		memory = memory + j.Memory
		gpus = gpus + j.GPUCount()
		used := Queue{queues[j.Queue].Slots + 1, queues[j.Queue].GPUs + j.GPUCount()}
		limit := w.Queues[j.Queue]
		queues[j.Queue] = used
		groups[j.Group]++
		if limit.Slots > 0 && used.Slots > limit.Slots || limit.GPUs > 0 && used.GPUs > limit.GPUs || j.GroupLimit > 0 && groups[j.Group] > j.GroupLimit {
			return false
		}
	}
	return len(jobs) <= w.Slots && milliCPUs <= w.MilliCPUs && memory <= w.Memory && gpus <= (w.GPUs&^w.Foreign).Len()
}

func (w *world) checkCapacity() {
	var jobs []*Job
	held := w.Foreign | ^w.GPUs
	for _, r := range w.Running {
		if held&r.Devices != 0 || r.Devices.Len() != r.GPUCount() || r.Devices&^r.Eligible() != 0 {
			w.t.Fatalf("%s asked for %v and holds %b; others hold %b", r.ID, r.GPUs, r.Devices, held&w.GPUs)
		}
		jobs = append(jobs, r.Job)
		held = held | r.Devices
	}
	if !w.fits(jobs) {
		w.t.Fatalf("over capacity with %d jobs on %+v", len(jobs), w.Config)
	}
}

func (w *world) checkDecision(d Decision) {
	if again := Decide(w.State); !reflect.DeepEqual(again, d) {
		w.t.Fatalf("one state gave %q and then %q", d, again)
	}
	if waits := Explain(w.State); len(waits)+len(d.Starts) != len(w.Waiting) {
		w.t.Fatalf("of %d jobs %d start and %d are explained", len(w.Waiting), len(d.Starts), len(waits))
	}
	for _, p := range d.Preemptions {
		switch {
		case !p.Reclaim && (!w.Preemption || p.Victim.Priority >= p.For.Priority):
			w.t.Fatalf("%+v does not outrank %+v", p.For, p.Victim)
		case p.Reclaim && (w.gpusOf(p.For.Share, d)+p.For.GPUCount() > w.Shares[p.For.Share].Quota || p.Victim.Share == p.For.Share):
			w.t.Fatalf("%+v is not within its quota", p.For)
		case p.Victim.Share != p.For.Share && p.Victim.GPUCount() > 0 && w.gpusOf(p.Victim.Share, Decision{}) <= w.Shares[p.Victim.Share].Quota:
			w.t.Fatalf("%+v is within its quota", p.Victim)
		}
	}
}

// gpusOf counts what a share holds in jobs that stay.
func (w *world) gpusOf(share string, d Decision) (gpus int) {
	for _, r := range w.Running {
		if r.Share == share && !r.Stopping && !slices.ContainsFunc(d.Preemptions, func(p Preemption) bool { return p.Victim == r.Job }) {
			gpus += r.GPUCount()
		}
	}
	return gpus
}

func randomWorld(t *testing.T, seed uint64) *world {
	w := newWorld(t, seed, Config{MilliCPUs: 8000, Memory: 64, HalfLife: time.Hour})
	n := w.random.IntN
	w.Slots = 1 + n(8)
	w.GPUs = FirstDevices(1 + n(8))
	w.Preemption = n(2) == 0
	w.Queues = map[string]Queue{"q1": {Slots: n(4), GPUs: n(5)}}
	w.Shares = map[string]Share{"s0": {Weight: float64(n(4)), Quota: n(2) * n(5)}, "s1": {Quota: n(2) * n(3)}}
	return w
}

// randomJob fits the empty machine. With typed, it may be choosy about its GPUs.
func (w *world) randomJob(typed bool) (*Job, time.Duration) {
	for n := w.random.IntN; ; {
		j := newJob(fmt.Sprint("j", len(w.ages)), n(2)*n(9), priority(n(3)), share(fmt.Sprint("s", n(3))), queue(fmt.Sprint("q", n(2))), cpus(int64(n(2)*n(9))))
		j.Memory = int64(n(2) * n(65))
		length := w.minutes(1, 60)
		if n(2) == 0 {
			j.Limit = length + w.minutes(0, 30)
		}
		if n(5) == 0 {
			j.Group = "sweep"
			j.GroupLimit = 2
		}
		if typed && len(j.GPUs) > 0 && n(3) == 0 {
			j.GPUs = append(j.GPUs, Want{Count: 1, From: Devices(n(256))})
		}
		if w.Lacks(j) == None && satisfiable(j.GPUs, w.GPUs&^w.Foreign) {
			return j, length
		}
	}
}

// Each step also checks that the machine is never over capacity, and that every preemption is a rightful one.
func TestEveryJobRunsInTheEnd(t *testing.T) {
	preemptions := 0
	for seed := range uint64(300) {
		w := randomWorld(t, seed)
		w.Foreign = Devices(w.random.IntN(2) << w.random.IntN(8))
		for range 30 {
			for range w.random.IntN(4) {
				w.submit(w.randomJob(true))
			}
			w.step()
		}
		for steps := 0; w.step(); steps++ {
			if steps > 10*len(w.ages) {
				t.Fatalf("seed %d: jobs preempt each other without end", seed)
			}
		}
		if len(w.Waiting) > 0 {
			t.Fatalf("seed %d: the machine is idle and %+v waits", seed, w.Waiting[0])
		}
		preemptions += w.preemptions
	}
	if preemptions < 100 {
		t.Errorf("only %d preemptions were tried", preemptions)
	}
}

func TestLaterJobsNeverDelayTheFirstInLine(t *testing.T) {
	backfills := 0
	for seed := range uint64(500) {
		w := randomWorld(t, seed)
		w.Shares = nil
		w.Queues = nil
		w.Preemption = false
		plain := func() (*Job, time.Duration) {
			j, length := w.randomJob(false)
			j.Priority = 0
			j.Share = "default"
			j.GroupLimit = 0
			return j, length
		}
		for range 8 {
			w.submit(plain())
		}
		if w.step(); len(w.Waiting) == 0 {
			continue
		}
		// It must start by when it would with no job behind it, or by the time limits of those that run.
		first := w.Waiting[0]
		promised := w.fitsAt(first)
		for _, r := range w.Running {
			promised = later(promised, r.deadline())
		}
		for slices.Contains(w.Waiting, first) {
			if w.Now.After(promised) {
				t.Fatalf("seed %d: %+v still waits at %v, and could have started at %v", seed, first, w.Now, promised)
			}
			w.submit(plain())
			before := len(w.Waiting)
			if w.step(); slices.Contains(w.Waiting, first) {
				backfills += before - len(w.Waiting)
			}
		}
	}
	if backfills < 100 {
		t.Errorf("only %d jobs were backfilled", backfills)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// fitsAt returns when j fits if no other job starts.
func (w *world) fitsAt(j *Job) time.Time {
	end := func(r Running) time.Time { return w.ends[r.Job] }
	running := slices.SortedFunc(slices.Values(w.Running), func(a, b Running) int { return end(a).Compare(end(b)) })
	for at := w.Now; ; at, running = end(running[0]), running[1:] {
		jobs := []*Job{j}
		for _, r := range running {
			jobs = append(jobs, r.Job)
		}
		if w.fits(jobs) {
			return at
		}
	}
}

func TestEachVictimIsNeededAndTogetherTheyAreEnough(t *testing.T) {
	tried := 0
	for seed := range uint64(3000) {
		w := randomWorld(t, seed)
		w.Preemption = true
		for range 12 {
			w.submit(w.randomJob(false))
		}
		w.step()
		j, _ := w.randomJob(false)
		j.Priority++
		w.Waiting = []*Job{j}
		victims := Decide(w.State).Preemptions
		if len(victims) == 0 {
			continue
		}
		tried++
		fitsSparing := func(spared *Job) bool {
			jobs := []*Job{j}
			for _, r := range w.Running {
				if r.Job == spared || !slices.ContainsFunc(victims, func(p Preemption) bool { return p.Victim == r.Job }) {
					jobs = append(jobs, r.Job)
				}
			}
			return w.fits(jobs)
		}
		if !fitsSparing(nil) {
			t.Fatalf("seed %d: %+v does not fit after its preemptions", seed, j)
		}
		for _, p := range victims {
			if fitsSparing(p.Victim) {
				t.Fatalf("seed %d: %+v would fit beside %+v", seed, j, p.Victim)
			}
		}
		for i, r := range w.Running {
			w.Running[i].Stopping = slices.ContainsFunc(victims, func(p Preemption) bool { return p.Victim == r.Job })
		}
		if more := Decide(w.State); len(more.Preemptions) > 0 {
			t.Fatalf("seed %d: while its victims stop, the decision is to %s", seed, more)
		}
	}
	if tried < 100 {
		t.Errorf("only %d states called for a preemption", tried)
	}
}

func TestSharesGetGPUTimeByWeight(t *testing.T) {
	for name, sizes := range map[string]map[string][]int{
		"equal jobs":          {"heavy": {1}, "light": {1}},
		"mixed jobs":          {"heavy": {1, 2, 4}, "light": {1, 2, 4}},
		"large against small": {"heavy": {4, 8}, "light": {1}},
		"small against large": {"heavy": {1}, "light": {4, 8}},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(3) {
				w := newWorld(t, seed, Config{
					Slots: 16, GPUs: FirstDevices(8), HalfLife: 6 * time.Hour, Shares: map[string]Share{"heavy": {Weight: 2}, "light": {Weight: 1}},
				})
				for end := epoch.AddDate(0, 0, 7); w.Now.Before(end); w.step() {
					for _, name := range []string{"light", "heavy"} {
						waiting := len(slices.DeleteFunc(slices.Clone(w.Waiting), func(j *Job) bool { return j.Share != name }))
						for range 8 - waiting {
							w.submit(newJob(fmt.Sprint("j", len(w.ages)), sizes[name][w.random.IntN(len(sizes[name]))], share(name)), w.minutes(5, 60))
						}
					}
				}
				ratio := w.gpuSeconds["heavy"] / w.gpuSeconds["light"]
				if t.Logf("seed %d: %.3f to 1", seed, ratio); math.Abs(ratio/2-1) > 0.1 {
					t.Errorf("seed %d: shares weighted 2:1 got GPU time as %.2f to 1", seed, ratio)
				}
			}
		})
	}
}
