package stint_test

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func logsOf(t *testing.T, j *stint.Job, options stint.LogOptions) string {
	t.Helper()
	var out strings.Builder
	if err := j.Logs(t.Context(), &out, options); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestACutLogStreamResumesWithEachByteOnce(t *testing.T) {
	var log strings.Builder
	for i := range 10000 {
		fmt.Fprintln(&log, "line", i)
	}
	d := &fakeDriver{log: log.String(), cuts: []int64{0, 7003, 50000}}
	j, _ := d.job(t)
	if got := logsOf(t, j, stint.LogOptions{Follow: true}); got != d.log || len(d.cuts) != 0 {
		t.Errorf("got %d bytes of %d, with the cuts %v left", len(got), len(d.log), d.cuts)
	}
}

func TestAGapInTheLogIsReported(t *testing.T) {
	j, notices := (&fakeDriver{log: "rotated away\nkept\n", oldest: 13}).job(t)
	if got := logsOf(t, j, stint.LogOptions{}); got != "kept\n" || !strings.Contains(fmt.Sprint(*notices), "13 bytes") {
		t.Errorf("got %q, and was told %q", got, *notices)
	}
}

func TestTailAgreesWithSplittingTheWholeLog(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	d := &fakeDriver{}
	j, _ := d.job(t)
	for range 200 {
		var log strings.Builder
		for range random.IntN(8) {
			log.WriteString(strings.Repeat("x", []int{0, 1, 999, 40000, 65535}[random.IntN(5)]) + "\n")
		}
		d.log = log.String() + "unfinished"[:random.IntN(2)*10]
		lines := slices.Collect(strings.Lines(d.log))
		n := random.IntN(9)
		got := logsOf(t, j, stint.LogOptions{Tail: &n})
		want := strings.Join(lines[max(len(lines)-n, 0):], "")
		if got != want {
			t.Fatalf("the last %d of %d lines are %d bytes, want %d", n, len(lines), len(got), len(want))
		}
	}
}

func TestTailReadsOnlyTheEnd(t *testing.T) {
	d := &fakeDriver{log: strings.Repeat("line\n", 2_000_000)}
	j, _ := d.job(t)
	if logsOf(t, j, stint.LogOptions{Tail: new(10)}); d.bytesOut > 100_000 {
		t.Errorf("ten lines cost %d bytes", d.bytesOut)
	}
}

// rejoining is an elastic job whose second worker leaves, and has more to say when it is back.
type rejoining struct {
	fakeDriver
	reads chan string
}

func (d *rejoining) Get(context.Context, string) (*job.Status, error) {
	return &job.Status{ID: "one", State: job.Running, Attempt: 1, Spec: &job.Spec{Nodes: job.Nodes{Min: 1, Max: 2}}}, nil
}

func (d *rejoining) Watch(context.Context, string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		for _, step := range []struct {
			job, worker job.State
			log         string
		}{{job.Running, job.Succeeded, "first\n"}, {job.Running, job.Running, "first\nback\n"}, {job.Succeeded, job.Succeeded, "first\nback\nlast\n"}} {
			d.reads <- step.log
			yield(&job.Status{ID: "one", State: step.job, Attempt: 1, Replicas: []job.Replica{{Name: "worker-1", State: step.worker}}}, nil)
		}
	}
}

func (d *rejoining) ReadLog(context.Context, string, driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) { yield(driver.LogChunk{Data: []byte(<-d.reads)}, nil) }
}

func TestAWorkerThatComesBackIsFollowedAgain(t *testing.T) {
	client, _ := open(t, &rejoining{reads: make(chan string, 1)}, t.TempDir())
	j, err := client.Find(t.Context(), "one")
	if err != nil {
		t.Fatal(err)
	}
	if got := logsOf(t, j, stint.LogOptions{Follow: true}); got != "[worker-1] first\n[worker-1] back\n[worker-1] last\n" {
		t.Errorf("got %q", got)
	}
}
