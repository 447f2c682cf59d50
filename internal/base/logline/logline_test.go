package logline

import (
	"strings"
	"testing"
)

func TestKinds(t *testing.T) {
	for want, lines := range map[Kind][]string{
		Plain:     {"loss is NaN", "CUDA out of memory, halving batch size"},
		Step:      {"step=3 loss=1", " 12%|#   | 12/100 [00:01<00:09]", "{'loss': 0.4, 'epoch': 0.5}", "1: global_step: 7"},
		Traceback: {"[rank1]: Traceback (most recent call last):"},
		Chain:     {"During handling of the above exception, another exception occurred:"},
		Error:     {"AssertionError", " 3: [rank3]: KeyError: 'x'", "RuntimeError: CUDA error: out of memory"},
		Symptom:   {"torch.distributed.DistBackendError: NCCL error", "  what():  CUDA error: unspecified launch failure"},
		Trailer:   {"frame #1: c10::Error", "    train(batch=3)", "subprocess.CalledProcessError: 1", "srun: error: n1: task 0: Killed", ""},
	} {
		for _, line := range lines {
			if got := Read(line).Kind; got != want {
				t.Errorf("%q is of kind %d, want %d", line, got, want)
			}
		}
	}
}

func TestWork(t *testing.T) {
	for log, want := range map[string]bool{
		"step 1\nstep 2\nstep 3":                                    true,
		"loss 0.3\nloss 0.2\nloss 0.1":                              true,
		"Epoch 0: 1/9 [00:01\nEpoch 0: 2/9 [00:02\nEpoch 0: 3/9 [0": true,
		"step 7 loss 0.3\nstep 7 loss 0.2\nstep 7 loss 0.1":         false,
	} {
		var work Work
		for line := range strings.SplitSeq(log, "\n") {
			work.Add(Read(line))
		}
		if work.Shown() != want {
			t.Errorf("%q: want %t", log, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(" 3: [1,2]<stderr>:[rank3]: step=4")
	f.Fuzz(func(t *testing.T, text string) {
		if line := Read(text); !strings.HasSuffix(text, line.Text) || min(line.Task, line.Rank) < -1 {
			t.Errorf("got %+v", line)
		}
	})
}
