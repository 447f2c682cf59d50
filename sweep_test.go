package stint_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// listOf returns a sweep whose spec grows with its trials.
func listOf(trials int) *job.Sweep {
	sweep := &job.Sweep{}
	for i := range trials {
		sweep.Trials = append(sweep.Trials, map[string]string{"n": strconv.Itoa(i)})
	}
	return sweep
}

// endedSweep is a driver with the sweep "big", whose trials have ended and printed no metrics.
type endedSweep struct {
	fakeDriver
	spec job.Spec
	// logOf returns a trial's log. Reading one takes a second of synctest's clock.
	logOf       func(trial int) (string, error)
	gets, lists atomic.Int64
}

func (d *endedSweep) trials() []job.Status {
	trials := make([]job.Status, d.spec.Sweep.Len())
	for i := range trials {
		trials[i] = job.Status{
			ID: job.TrialID("big", i), State: job.Succeeded, Spec: &d.spec, StartedAt: new(time.Now()),
			Attempt: 1, Attempts: []job.Attempt{{Number: 1, State: job.Succeeded}}, Replicas: []job.Replica{{Name: "main-0"}},
		}
	}
	return trials
}

func (d *endedSweep) Get(_ context.Context, id string) (*job.Status, error) {
	d.gets.Add(1)
	if _, trial, isTrial := job.SplitTrialID(id); isTrial {
		status := d.trials()[trial]
		status.Metrics = map[string]float64{"loss": 1}
		return &status, nil
	}
	status := &job.Status{ID: id, Spec: &d.spec}
	status.Summarize(d.trials())
	return status, nil
}

func (d *endedSweep) List(context.Context, job.Filter) ([]job.Status, error) {
	d.lists.Add(1)
	trials := d.trials()
	trials[1].Spec = nil // the list does not vouch for this one
	return trials, nil
}

func (d *endedSweep) ReadLog(_ context.Context, id string, _ driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		time.Sleep(time.Second)
		_, trial, _ := job.SplitTrialID(id)
		log, err := d.logOf(trial)
		yield(driver.LogChunk{Data: []byte(log)}, err)
	}
}

func findBig(t *testing.T, d *endedSweep) *stint.Job {
	client, _ := open(t, d, t.TempDir())
	j, err := client.On("local", "").Find(t.Context(), "big")
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func TestDescribeAsksOnlyForWhatItLacksAndRepeatsNoSpec(t *testing.T) {
	const count = 300
	d := &endedSweep{spec: job.Spec{Sweep: listOf(count)}}
	status, trials, err := findBig(t, d).Describe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if len(trials) != count || trials[1].Metrics["loss"] != 1 || status.TimeSpent == nil || len(status.Events) == 0 {
		t.Errorf("got %+v, with %d trials", status, len(trials))
	}
	// One Get found the sweep, and one completed trial 1.
	if d.gets.Load() != 2 || d.lists.Load() != 1 {
		t.Errorf("there were %d Gets and %d Lists", d.gets.Load(), d.lists.Load())
	}
	if encoded, err := json.Marshal(trials); err != nil || len(encoded) > 1000*count {
		t.Errorf("the trials take %d bytes of JSON: %v", len(encoded), err)
	}
}

func TestASweepsLogsAreReadAheadAndShownInOrder(t *testing.T) {
	const count = 64
	for _, failing := range []int{count, 40} {
		synctest.Test(t, func(t *testing.T) {
			text := func(trial int) string {
				if trial%20 == 3 {
					return strings.Repeat("x", 1<<20) // more than is held back
				}
				return strconv.Itoa(trial)
			}
			d := &endedSweep{spec: job.Spec{Sweep: listOf(count)}, logOf: func(trial int) (string, error) {
				// The later trials answer first.
				time.Sleep(time.Duration(count-trial) * time.Millisecond)
				if trial == failing {
					return "", job.ErrForbidden
				}
				return text(trial), nil
			}}
			var got, want bytes.Buffer
			for trial := range failing {
				fmt.Fprintf(&want, "[trial-%d] %s\n", trial, text(trial))
			}
			began := time.Now()
			err := findBig(t, d).Logs(t.Context(), &got, stint.LogOptions{})
			if errors.Is(err, job.ErrForbidden) != (failing < count) || !bytes.Equal(got.Bytes(), want.Bytes()) {
				t.Errorf("got %v and %d bytes, want %d: %.200q", err, got.Len(), want.Len(), &got)
			}
			if roundTrips := time.Since(began) / time.Second; roundTrips > count/8 {
				t.Errorf("%d logs took %d round trips", count, roundTrips)
			}
		})
	}
}

func TestReadingEachTrialOfALocalSweepIsLinear(t *testing.T) {
	client, err := stint.New(stint.Options{Home: t.TempDir(), Backends: []driver.Backend{local.Backend()}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	allocations := func(count int) uint64 {
		spec := job.Spec{NoWorkdir: true, Hold: true, Sweep: listOf(count), Command: job.Args("true", "{{n}}")}
		sweep, err := client.Submit(t.Context(), spec, stint.SubmitOptions{})
		if err != nil {
			t.Fatal(err)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, describeErr := sweep.Describe(t.Context())
		trials, err := sweep.Trials(t.Context())
		if err := errors.Join(describeErr, err); err != nil || len(trials) != count {
			t.Fatalf("got %d trials, %v", len(trials), err)
		}
		for _, trial := range trials {
			if status, err := trial.Status(t.Context()); err != nil || status.Spec.Sweep.Len() != count {
				t.Fatalf("got %+v, %v", status, err)
			}
		}
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	if few, many := allocations(40), allocations(400); many > 15*few {
		t.Errorf("40 trials took %d allocations, and 400 took %d", few, many)
	}
}
