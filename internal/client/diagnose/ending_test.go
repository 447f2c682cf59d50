package diagnose_test

import (
	"strings"
	"testing"

	"github.com/stintml/stint/internal/client/diagnose"
	"github.com/stintml/stint/job"
)

func TestTheCauseIsWhatEndedTheJob(t *testing.T) {
	const (
		traceback = "Traceback (most recent call last):\n  File \"train.py\", line 6, in main\n    step()\n"
		apex      = traceback + "ModuleNotFoundError: No module named 'apex'\n"
		oom       = traceback + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
		halving   = "CUDA out of memory, halving batch size\n"
		steps     = "step=1\nstep=2\nstep=3\n"
		timeout   = "[Rank 0] Watchdog caught collective operation timeout"
		worker    = traceback + "RuntimeError: DataLoader worker (pid 7) is killed by signal: "
		exited    = "\n\nThe above exception was the direct cause of the following exception:\n\n" + traceback + "RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"
	)
	for log, want := range map[string]string{
		halving + traceback + "AssertionError: nan loss":         "raised AssertionError: nan loss",
		halving + "loss is NaN":                                  "unknown",
		halving + steps + timeout:                                "NCCL collective",
		oom + traceback + "KeyError: 'lr'":                       "raised KeyError",
		oom + steps + "loss is NaN":                              "unknown",
		apex + steps + "loss is NaN":                             "unknown",
		apex + strings.Repeat("tick\n", 50) + "NaN":              "unknown",
		"sh: 1: nvcc: not found\n" + traceback + "ValueError: x": "raised ValueError",

		apex + "training failed":           "no module apex",
		steps + oom + "step=4\n" + timeout: "GPU ran out of memory",
		oom + "\nDuring handling of the above exception, another exception occurred:\n\n" + traceback + "NameError: x": "GPU ran out of memory",
		oom + traceback + "subprocess.CalledProcessError: Command 'python' returned non-zero exit status 1.":           "GPU ran out of memory",
		"[rank1]: RuntimeError: CUDA out of memory.\n[rank0]: ValueError: no answer":                                   "GPU ran out of memory",
		traceback + "tf.errors.ResourceExhaustedError: Graph execution error:\n\nOOM when allocating tensor\nHint: x":  "GPU ran out of memory",

		worker + "Killed. " + exited:    "more --memory",
		worker + "Bus error. " + exited: "/dev/shm",
		"srun: error: n1: task 0: Segmentation fault (core dumped)\nsrun: error: n2: task 1: Killed":                        "SIGSEGV",
		"srun: error: n1: task 0: Exited with exit code 1\nsrun: error: n2: task 1: Killed":                                 "unknown",
		"  traceback : Signal 9 (SIGKILL) received by PID 8\nRoot Cause (first observed failure):\n  traceback : see above": "unknown",
		"Root Cause (first observed failure):\n  traceback : Signal 9 (SIGKILL) received by PID 8":                          "want of memory",
	} {
		got := diagnose.Failure(diagnose.Evidence{Status: &job.Status{Reason: job.ReasonError}, Lines: strings.Split(log, "\n")})
		if !strings.Contains(got.Message+"; "+got.Fix, want) {
			t.Errorf("%q: got %+v, want %q", log, got, want)
		}
	}
}

func TestAdviceFitsTheJobAndItsTarget(t *testing.T) {
	const (
		noGPU     = "RuntimeError: No CUDA GPUs are available"
		noModule  = "ModuleNotFoundError: No module named 'timm'"
		noCommand = "sh: 1: trian: not found"
	)
	for _, c := range []struct {
		status   job.Status
		noImages bool
		line     string
		want     string
		// images is how often the advice names --image.
		images int
	}{
		{job.Status{}, false, noGPU, "add --gpus 1", 0},
		{job.Status{GPUs: 1}, false, noGPU, "CUDA_VISIBLE_DEVICES", 0},
		{job.Status{GPUs: 1}, false, "RuntimeError: No HIP GPUs are available", "rocminfo", 0},
		{job.Status{ExitCode: new(137)}, false, noModule, "SIGKILL", 0},
		{job.Status{ExitCode: new(139)}, false, "", "PYTHONFAULTHANDLER", 0},
		{job.Status{}, false, noModule, "--deps auto", 1},
		{job.Status{}, false, noCommand, "spelling", 1},
		{job.Status{}, true, noModule, "--deps auto", 0},
		{job.Status{}, true, noCommand, "spelling", 0},
	} {
		got := diagnose.Failure(diagnose.Evidence{Status: &c.status, NoImages: c.noImages, Lines: []string{c.line}})
		if !strings.Contains(got.Message+"; "+got.Fix, c.want) || strings.Count(got.Fix, "--image") != c.images {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
