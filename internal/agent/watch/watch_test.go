package watch

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

func curvesOf(t testing.TB, log string, patterns ...string) *Curves {
	curves, err := NewCurves(patterns)
	if err != nil {
		t.Fatal(err)
	}
	lines := Lines{Each: curves.Line}
	fmt.Fprint(&lines, log)
	lines.Flush()
	return curves
}

func TestCurvesFromALine(t *testing.T) {
	type values = map[string]float64
	for _, c := range []struct {
		line string
		step float64
		want values
	}{
		{"epoch=2 step=40 loss=0.31 val/acc=92.5% lr=1e-3", 40, values{"loss": 0.31, "val/acc": 92.5, "lr": 0.001}},
		{"Epoch 3/10: loss = -1.5, acc@5=0.9.", 3, values{"loss": -1.5, "acc@5": 0.9}},
		{"Step: 7 | loss=2", 7, values{"loss": 2}},
		{" 50%|#####| 5/10 [00:01<00:01, 4.9it/s, loss=0.4]", 1, values{"loss": 0.4}},
		{"loss=\x1b[1;32m0.2\x1b[0m", 1, values{"loss": 0.2}},
		{`{"step": 5, "loss": 0.5, "note": "a \"b\": 3", "inner": {"x": 1}, "list": [1], "ok": true}`, 5, values{"loss": 0.5}},
		{`INFO {'loss': 1.25, 'epoch': 0.5}`, 0.5, values{"loss": 1.25}},
		{"469/469 2s 4ms/step - ETA: 3 - loss: 0.71 - val_accuracy: 0.5\b\b", 1, values{"loss": 0.71, "val_accuracy": 0.5}},
		{"Epoch [1/5], Step [100/600], Loss: 0.3421", 100, values{"Loss": 0.3421}},
		{"Epoch: 2 Train Loss: 0.5 | Val Loss: 0.7, val acc=3", 2, values{"Train Loss": 0.5, "Val Loss": 0.7, "val acc": 3}},
		{"{'loss': '0.61', 'learning_rate': '5e-05', 'id': '7', 'epoch': '1.5'}", 1.5, values{"loss": 0.61, "learning_rate": 5e-05}},
		{"step=2 loss=4000000000000000000000000000000.00000 id=4000000000000000000000000000000000000", 2, values{"loss": 4e30}},
		{"step 1,500/10,000 tokens=1,234,567, cost=-1,234.5 a=1,b=2", 1500, values{"tokens": 1234567, "cost": -1234.5, "a": 1, "b": 2}},
		{"loss=0,693 sizes=64,64 betas=0.9,0.999 ids=1234,567 shape=1,234,56", 0, values{}},
		{"loss=tensor(0.69, grad_fn=<NllLossBackward0>) acc: tensor([0.5], device='cuda:0') n=tensor(3.)", 1, values{"loss": 0.69, "acc": 0.5, "n": 3}},
		{"{'loss': np.float32(0.25), 'acc': Array(0.5, dtype=float32), 'step': tensor(7)}", 7, values{"loss": 0.25, "acc": 0.5}},
		{"a=tf.Tensor(0.5, shape=(), dtype=float32) b=<tf.Tensor: shape=(), dtype=float32, numpy=0.25>", 1, values{"a": 0.5, "b": 0.25}},
		{"loss=tensor([0.1, 0.2]) w=tensor([[1.],", 0, values{}},
		{"smaller than the logging interval Trainer(log_every_n_steps=50). Set `a=1, b=2` lower", 0, values{}},
		{"Namespace(lr=0.1, betas=(1, 2), loss_scale=8, precision=16) speed=3", 1, values{"speed": 3}},
		{"Result(val_loss=0.3, seed=1) step 4 (speed=2)", 4, values{"val_loss": 0.3, "speed": 2}},
		{"5/10 [loss=0.4]fit.py:3: FutureWarning: pass n_init=10 or {'a': 1}", 1, values{"loss": 0.4}},
		{"ValueError: expected batch_size=32", 0, values{}},
		{"[rank1]:[W102 09:15:00.123 socket.cpp:200] [c10d] no host name for the client. err=-3", 0, values{}},
		{"I0000 00:00:17.5 81 cpu_client.cc:349] made a client with devices=1 f(x) threads=4", 0, values{}},
		{"I0102 09:15:00.123 81 solver.cpp:228] Iteration 100, loss = 0.3", 100, values{"loss": 0.3}},
		{"I0102 09:15:00.123 81 train.py:40] step=3 err=0.2", 3, values{"err": 0.2}},
		{"WARNING:root:loss=0.5", 1, values{"loss": 0.5}},
		{"srun: Force Terminated StepId=18.0", 0, values{}},
		{"account: 12 port: 8080 loss.py:31: warning, losses.py:7", 0, values{}},
		{"time=12:30:01 version=1.2.3 --lr=0.1 a==3 id=7f size=3GB http://h/?page=2&n=3 loss=nan x=", 0, values{}},
	} {
		curves := curvesOf(t, c.line).Snapshot()
		if diff := cmp.Diff(c.want, curves.Latest); diff != "" {
			t.Errorf("%q: %s", c.line, diff)
		}
		for name, points := range curves.Points {
			if len(points) != 1 || points[0].Step != c.step {
				t.Errorf("%q: %s is %+v, want one point at step %v", c.line, name, points, c.step)
			}
		}
	}
}

func TestUsersPatternWins(t *testing.T) {
	curves := curvesOf(t, "it 9 loss=2 (smoothed 1.5)", `it (?P<step>\d+).*smoothed (?P<loss>[\d.]+)`).Snapshot().Points
	if loss := curves["loss"]; len(curves) != 1 || len(loss) != 1 || loss[0].Value != 1.5 || loss[0].Step != 9 {
		t.Errorf("got %+v", curves)
	}
}

func TestDivergedCurveHasNoLatestValue(t *testing.T) {
	curves := curvesOf(t, "loss=1\nloss=nan\n").Snapshot()
	if len(curves.Latest) != 0 || len(curves.Points["loss"]) != 1 || curves.Ranges["loss"] != (job.Range{Min: 1, Max: 1}) {
		t.Errorf("got %+v", curves)
	}
}

func TestRangeCountsThePointsThatThinningLeavesOut(t *testing.T) {
	plain := strings.Repeat("loss=5\n", 1001)
	curves := curvesOf(t, plain+"loss=2\nloss=9\n"+plain).Snapshot()
	if got := curves.Ranges["loss"]; got != (job.Range{Min: 2, Max: 9}) {
		t.Errorf("the range is %+v", got)
	}
}

func TestCurvesAreBounded(t *testing.T) {
	var log strings.Builder
	for i := range 3 * MaxCurves {
		fmt.Fprintf(&log, "setting%d=1\n", i)
	}
	const count = 20_001
	for i := range count {
		fmt.Fprintf(&log, "loss=%d\r", i)
	}
	curves := curvesOf(t, log.String()).Snapshot().Points
	loss := curves["loss"]
	if len(curves) > MaxCurves || len(loss) > MaxPoints || len(loss) < MaxPoints/2 {
		t.Fatalf("%d curves, and %d points", len(curves), len(loss))
	}
	if loss[0].Value != 0 || loss[len(loss)-1].Value != count-1 {
		t.Errorf("the curve runs from %v to %v", loss[0], loss[len(loss)-1])
	}
	for i := 2; i < len(loss)-1; i++ {
		if loss[i].Step-loss[i-1].Step != loss[1].Step-loss[0].Step {
			t.Fatalf("point %d is not evenly spaced", i)
		}
	}
}

func FuzzLog(f *testing.F) {
	f.Add("step=1 loss=0.5\r\n{\"a\": 1e400, 'b\\': 2}\x1b[", 3)
	f.Add("n=1,234.5 loss=tensor([0.1], a=(`b` UserWarning: {", 5)
	f.Add("a"+strings.Repeat("=", MaxLine)+"\nb=inf c=1", 7)
	f.Fuzz(func(t *testing.T, log string, size int) {
		split := func(size int) (all []string) {
			lines := Lines{Each: func(line []byte) { all = append(all, string(line)) }}
			for rest := log; rest != ""; rest = rest[min(size, len(rest)):] {
				fmt.Fprint(&lines, rest[:min(size, len(rest))])
			}
			lines.Flush()
			return all
		}
		if diff := cmp.Diff(split(len(log)), split(max(size, 1))); diff != "" {
			t.Errorf("the lines depend on how the log was written: %s", diff)
		}
		if _, err := json.Marshal([]any{curvesOf(t, log).Snapshot(), ParseGPUs(log, nil)}); err != nil {
			t.Error(err)
		}
	})
}

func TestWatchdog(t *testing.T) {
	minute := job.Duration(time.Minute)
	rules := func(r job.LogRule) job.Spec { return job.Spec{Watchdog: []job.LogRule{r}} }
	for name, c := range map[string]struct {
		spec job.Spec
		// lines come one in 40 seconds, and after is 0 if the watchdog must not fire.
		lines []string
		after time.Duration
		want  string
	}{
		"silence":       {job.Spec{HangTimeout: minute}, []string{"a", "b"}, 140 * time.Second, "printed nothing for 1m"},
		"never appears": {rules(job.LogRule{Name: "start", Pattern: "step", Within: minute}), []string{"a"}, time.Minute, "rule start: `step` did not appear within 1m"},
		"appears":       {rules(job.LogRule{Pattern: "step", Within: minute}), []string{"step"}, 0, ""},
		"stops":         {rules(job.LogRule{Pattern: "step", Every: minute}), []string{"a", "b", "step", "step", "c"}, 220 * time.Second, "did not appear again"},
		"switched off":  {rules(job.LogRule{Pattern: "step", Every: minute, Until: "done"}), []string{"step", "done"}, 0, ""},
		"too low":       {rules(job.LogRule{Pattern: `v (\S+)`, Min: new(5.0), Samples: 2}), []string{"v 1", "v 5", "v 1", "v 2"}, 160 * time.Second, "2 is below the minimum of 5, 2 times"},
		"too high":      {rules(job.LogRule{Pattern: `v (\S+)`, Max: new(5.0)}), []string{"v word", "v 1e999"}, 80 * time.Second, "above the maximum"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dog, err := NewWatchdog(&c.spec)
				if err != nil {
					t.Fatal(err)
				}
				go func() {
					for _, line := range c.lines {
						time.Sleep(40 * time.Second)
						dog.Output()
						dog.Line([]byte(line))
					}
				}()
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				start := time.Now()
				fault := dog.Wait(ctx)
				if c.after == 0 && fault != "" || c.after > 0 && (time.Since(start) != c.after || !strings.Contains(fault, c.want)) {
					t.Errorf("after %v it said %q; want %q after %v", time.Since(start), fault, c.want, c.after)
				}
			})
		})
	}
}

func TestParseGPUs(t *testing.T) {
	const report = "a warning\n0, GPU-aaaa, 97, 1, 2\n1, GPU-bbbb, [Not Supported], 0, [N/A]\n"
	want := []job.GPUUsage{
		{ID: "GPU-bb", MemoryBytes: new(int64(0))},
		{ID: "0", Percent: new(97.0), MemoryBytes: new(int64(1 << 20)), MemoryTotalBytes: new(int64(2 << 20))},
		{ID: "MIG-x"},
	}
	if diff := cmp.Diff(want, ParseGPUs(report, []string{"GPU-bb", "0", "MIG-x"})); diff != "" {
		t.Error(diff)
	}
	if all := ParseGPUs(report, nil); len(all) != 2 {
		t.Errorf("all devices are %+v", all)
	}
}

func TestMeterCountsAnEndedChildOnce(t *testing.T) {
	if !proc.ReportsUsage {
		t.Skip("this system does not report use")
	}
	synctest.Test(t, func(t *testing.T) {
		meter := NewMeter()
		if usage := meter.Sample(nil); usage.CPUs != nil || usage.MemoryBytes != nil {
			t.Errorf("nothing was measured, yet there are figures: %+v", usage)
		}
		for _, processes := range [][]proc.Info{
			{{PID: 2, Parent: 1, CPU: time.Second, Resident: 1}, {PID: 3, Parent: 2, CPU: 2 * time.Second, Resident: 4}},
			{{PID: 2, Parent: 1, CPU: 6 * time.Second, Resident: 5}},
		} {
			time.Sleep(2 * time.Second)
			if usage := meter.Sample(processes); *usage.CPUs != 1.5 || *usage.MemoryBytes != 5 {
				t.Errorf("%v cores and %d bytes, want 1.5 and 5", *usage.CPUs, *usage.MemoryBytes)
			}
		}
	})
}
