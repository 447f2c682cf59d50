package hardware

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

const (
	healthy0 = "0, GPU-aaa, 00000000:3B:00.0, P0, 0, [N/A], No, No\n"
	healthy1 = "1, GPU-bbb, 00000000:AF:00.0, P0, 0, [N/A], No, No\n"
	lost1    = "Unable to determine the device handle for GPU1: 0000:AF:00.0: Unknown Error\n"
)

func gpu1(fields string) string { return "1, GPU-bbb, 00000000:AF:00.0, " + fields + "\n" }

// driverOf gives the same answer to every query.
func driverOf(answer *Answer, held ...string) *Driver {
	return &Driver{Held: held, Run: func(context.Context, []string) Answer { return *answer }}
}

func TestCheck(t *testing.T) {
	for name, c := range map[string]struct {
		answer Answer
		held   []string
		want   *Finding
	}{
		"healthy":             {Answer{Output: healthy0 + healthy1}, nil, nil},
		"no nvidia-smi":       {Answer{}, []string{"0"}, nil},
		"no driver":           {Answer{"NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", 9}, nil, nil},
		"no ECC":              {Answer{Output: gpu1("P8, [N/A], [N/A], [N/A], [N/A]")}, nil, nil},
		"a repaired error":    {Answer{Output: gpu1("P0, 3, [N/A], No, No")}, nil, nil},
		"a harmless remap":    {Answer{Output: gpu1("P0, 0, [N/A], Yes, No")}, nil, nil},
		"a bad infoROM":       {Answer{healthy0 + "WARNING: infoROM is corrupted at gpu 0000:3B:00.0", 14}, nil, nil},
		"another's is lost":   {Answer{healthy0 + lost1, 255}, []string{"0"}, nil},
		"another's is broken": {Answer{Output: healthy0 + gpu1("P0, 0, [N/A], No, Yes")}, []string{"0"}, nil},
		"a slice of another":  {Answer{Output: healthy0}, []string{"MIG-123"}, nil},

		"lost":               {Answer{healthy0 + lost1, 255}, []string{"0", "1"}, &Finding{Evidence: gpuLost, Device: "1"}},
		"lost in a pod":      {Answer{healthy0 + lost1, 0}, nil, &Finding{Evidence: gpuLost, Device: "1"}},
		"only the exit code": {Answer{Code: 15}, []string{"0"}, &Finding{Evidence: gpuLost, Device: "0"}},
		"needs a reset":      {Answer{Output: gpu1("[GPU requires reset], [N/A], [N/A], [N/A], [N/A]")}, []string{"GPU-bb"}, &Finding{Evidence: needsReset, Device: "GPU-bb"}},
		"out of spare rows":  {Answer{Output: gpu1("P0, 0, [N/A], No, Yes")}, nil, &Finding{Evidence: "row remapping has failed", Device: "1"}},
		"not yet repaired":   {Answer{Output: gpu1("P0, 1, Yes")}, nil, &Finding{Evidence: "an uncorrectable ECC error awaits a reset", Device: "1"}},
	} {
		if diff := cmp.Diff(c.want, driverOf(&c.answer, c.held...).Check(t.Context(), "")); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestAnOldDriverIsAskedForLessAndForEachGPU(t *testing.T) {
	run := func(_ context.Context, argv []string) Answer {
		switch {
		case strings.Contains(argv[1], "remapped_rows"):
			return Answer{`Field "remapped_rows.pending" is not a valid field to query.`, 2}
		case slices.Contains(argv, "--id=0"):
			return Answer{Output: "0, GPU-aaa, 00000000:3B:00.0, P0, 0, No\n"}
		}
		return Answer{"Unable to determine the device handle for GPU 0000:AF:00.0: GPU is lost.  Reboot the system to recover this GPU", 15}
	}
	for held, want := range map[string]*Finding{"0": nil, "1": {Evidence: gpuLost, Device: "1"}} {
		driver := &Driver{Held: []string{held}, Run: run}
		if diff := cmp.Diff(want, driver.Check(t.Context(), "")); diff != "" {
			t.Errorf("GPU %s:\n%s", held, diff)
		}
	}
}

func TestOnlyANewErrorOfOnesOwnCounts(t *testing.T) {
	for held, want := range map[string]*Finding{"0": nil, "1": {Evidence: eccFault, Device: "1"}} {
		answer := Answer{Output: healthy0 + gpu1("P0, 2, [N/A], No, No")}
		driver := driverOf(&answer, held)
		driver.Check(t.Context(), "")
		if got := driver.Since(t.Context()); got != nil {
			t.Errorf("an old count gave %+v", got)
		}
		answer.Output = healthy0 + gpu1("P0, 3, [N/A], No, No")
		if diff := cmp.Diff(want, driver.Since(t.Context())); diff != "" {
			t.Errorf("GPU %s:\n%s", held, diff)
		}
		if got := driver.Lost(t.Context()); got != nil {
			t.Errorf("a job that outlives an ECC error would be stopped for %+v", got)
		}
	}
}

func TestXidsInTheKernelsLog(t *testing.T) {
	name := filepath.Join(t.TempDir(), "kmsg")
	kernel, err := os.Create(name)
	if err != nil {
		t.Fatal(err)
	}
	defer kernel.Close()
	logXid := func(text string) {
		if _, err := kernel.WriteString("4,1812,9001,-;NVRM: Xid " + text + "\n"); err != nil {
			t.Fatal(err)
		}
	}
	logXid("(PCI:0000:af:00): 48, before the job")
	driver := driverOf(&Answer{Output: healthy0 + healthy1}, "1")
	driver.Check(t.Context(), name)
	defer driver.Close()

	logXid("(PCI:0000:3b:00): 79, another job's")
	logXid("(PCI:0000:af:00): 31, the job's own bug")
	if got := driver.Since(t.Context()); got != nil {
		t.Errorf("got %+v", got)
	}
	logXid("(PCI:0000:af:00 GPU-I:05): 94, pid=7, Contained: SM (0x1). RST: No, D-RST: No")
	if diff := cmp.Diff(&Finding{Evidence: "Xid 94, contained memory error", Device: "1"}, driver.Since(t.Context())); diff != "" {
		t.Error(diff)
	}
}

func TestOtherNodesAreAskedInOneStep(t *testing.T) {
	steps, output := 0, "n1|1|0|"+gpu1("P0, 0, [N/A], No, Yes")+"n2|1|0|"+healthy1+"n3|1|0|"+healthy0+"n3|1|0|"+healthy1+"n4||15|\n"
	nodes := &Nodes{Own: "n1", Run: func(context.Context, []string) string { steps++; return output }}
	if got := nodes.Check(t.Context()); got != nil || steps != 1 {
		t.Errorf("got %+v in %d steps", got, steps)
	}
	output = "n2|1|0|" + healthy1 + "n3|1|0|" + gpu1("P0, 1, [N/A], No, No")
	if diff := cmp.Diff(&Finding{Evidence: eccFault, Device: "1", Node: "n3"}, nodes.Since(t.Context())); diff != "" {
		t.Error(diff)
	}
}

func TestAllIdle(t *testing.T) {
	// Each character is a minute's sample.
	for uses, want := range map[string]bool{"9000": true, "0090": false, "00": false, "00-0": false, "": false} {
		var samples []job.Usage
		for minute, use := range uses {
			gpu := job.GPUUsage{}
			if use != '-' {
				gpu.Percent = new(float64(use - '0'))
			}
			samples = append(samples, job.Usage{Time: time.Unix(int64(minute)*60, 0), GPUs: []job.GPUUsage{{Percent: new(0.0)}, gpu}})
		}
		if AllIdle(samples, 2*time.Minute) != want {
			t.Errorf("%q: want %t", uses, want)
		}
	}
}

func FuzzNodes(f *testing.F) {
	f.Add("n2|1|255|" + lost1)
	f.Fuzz(func(t *testing.T, output string) {
		nodes := &Nodes{Own: "n1", Run: func(context.Context, []string) string { return output }}
		if finding := nodes.Check(t.Context()); finding != nil && (finding.Node == "" || finding.Node == "n1") {
			t.Errorf("got %+v", finding)
		}
	})
}

func FuzzDriver(f *testing.F) {
	f.Add(healthy0+lost1, 255, "1")
	f.Add(gpu1("[GPU requires reset], 1, Yes"), 0, "GPU-bbb")
	f.Fuzz(func(t *testing.T, output string, code int, held string) {
		finding := driverOf(&Answer{output, code}, held).Check(t.Context(), "")
		if finding != nil && (finding.Device != held || finding.Evidence == "") {
			t.Errorf("a replica that holds %q got %+v", held, finding)
		}
	})
}
