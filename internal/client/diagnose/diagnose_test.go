package diagnose_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/client/diagnose"
	"github.com/stintml/stint/job"
)

func TestFailure(t *testing.T) {
	const ncclTimeout = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)"
	for log, want := range map[string]job.Reason{
		"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB": "CUDAOutOfMemory",
		"torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB":  "CUDAOutOfMemory",
		"RuntimeError: CUDA out of memory.\n" + ncclTimeout:                      "CUDAOutOfMemory",
		ncclTimeout: "NCCLTimeout",
		"numpy._core._exceptions._ArrayMemoryError: x\nMemoryError":                                                               "OutOfMemory",
		"ERROR: Unexpected bus error. This might be caused by insufficient shared memory (shm).":                                  "SharedMemory",
		"RuntimeError: unable to write to file </torch_18_36>: No space left on device (28)":                                      "SharedMemory",
		"OSError: [Errno 28] No space left on device":                                                                             "DiskFull",
		"ModuleNotFoundError: No module named 'timm'":                                                                             "MissingModule",
		"sh: 1: accelerate: not found":                                                                                            "MissingCommand",
		"exec /usr/bin/python: exec format error":                                                                                 "WrongArchitecture",
		"FileNotFoundError: [Errno 2] No such file or directory: './conf/my run.json'":                                            "IgnoredFile",
		"FileNotFoundError: [Errno 2] No such file or directory: '/job/files/conf/my run.json'":                                   "IgnoredFile",
		"ModuleNotFoundError: No module named 'lib.private'":                                                                      "IgnoredFile",
		"FileNotFoundError: [Errno 2] No such file or directory: 'never-existed.json'":                                            "MissingFile",
		"python: can't open file '/job/files/trian.py': [Errno 2] No such file or directory":                                      "MissingFile",
		"train.py: error: unrecognized arguments: --gpus 1":                                                                       "BadArguments",
		"[rank1]: KeyError: 'lr'\nE torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1)\nChildFailedError": "Exception",
		"ValueError: a bad batch\nskipped it\ngiving up":                                                                          "Unknown",
		"reading conf/my run.json\nValueError: shapes (3,) and (4,) are not aligned, lib/private":                                 "Exception",
	} {
		got := diagnose.Failure(diagnose.Evidence{
			Status: &job.Status{State: job.Failed, Reason: job.ReasonError}, Lines: strings.Split(log, "\n"),
			LeftOut: func(name string) (string, bool) {
				return "rule", name == "conf/my run.json" || name == "lib/private.py"
			},
			Find: func(pattern string) []string { return []string{pattern} },
		})
		if got.Reason != want || got.Fix == "" || strings.Contains(got.Message, "$") {
			t.Errorf("%q: got %+v, want %s", log, got, want)
		}
	}
}

func TestATimeLimitIsNotBlamedOnAnOldError(t *testing.T) {
	got := diagnose.Failure(diagnose.Evidence{Status: &job.Status{Reason: job.ReasonTimedOut}, Lines: []string{"CUDA out of memory; halving the batch"}})
	if got.Reason != job.ReasonTimedOut {
		t.Errorf("got %+v", got)
	}
}

func TestIdleGPUs(t *testing.T) {
	var history []job.Usage
	for second := 0.0; second <= 60; second += 10 {
		history = append(history, job.Usage{Time: time.Unix(int64(second), 0), GPUs: []job.GPUUsage{
			{ID: "idle", Percent: new(0.0)}, {ID: "busy", Percent: new(80.0)}, {ID: "unmeasured"}, {ID: "pausing", Percent: new(max(50-second, 0))},
		}})
	}
	if ids, since := diagnose.IdleGPUs(history); !slices.Equal(ids, []string{"idle"}) || since != time.Minute {
		t.Errorf("got %v for %v", ids, since)
	}
}

func TestAFailedSaveIsBlamedOnTheRightPlace(t *testing.T) {
	for message, want := range map[string]string{
		"the results could not be copied to s3://b/out: access denied":     "the job's credentials",
		"the checkpoints could not be copied to s3://b/out: access denied": "the job's credentials",
		"its results could not be read: input/output error":                "the target's storage",
	} {
		got := diagnose.Failure(diagnose.Evidence{Status: &job.Status{State: job.Failed, Reason: job.ReasonSaveFailed, Message: message}})
		if got.Reason != job.ReasonSaveFailed || !strings.Contains(got.Fix, want) {
			t.Errorf("%s: got %+v", message, got)
		}
	}
}
