package diagnose_test

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stintml/stint/internal/client/diagnose"
	"github.com/stintml/stint/job"
)

func TestHowPythonEnded(t *testing.T) {
	const (
		traceback = "Traceback (most recent call last):\n  File \"train.py\", line 6, in main\n    step()\n"
		hydra     = "\n\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace."
	)
	ignored := fstest.MapFS{
		"pkg/x_pb2.py": {}, "pkg/fast.cpython-312-x86_64-linux-gnu.so": {}, "src/lib/gen.py": {}, "tools/local.py": {},
		"protos/a_pb2.py": {}, "wandb/run-1/files/code.py": {},
	}
	for log, want := range map[string]string{
		traceback + "ValueError: bad shape" + hydra:                                                    "raised ValueError: bad shape",
		traceback + "KeyError: 1\nDuring handling\n" + traceback + "ValueError: a\nand b" + hydra:      "raised ValueError: a",
		"Error in call to target 'net.Net':\nTypeError('no width')\nfull_key: model" + hydra:           "call to 'net.Net' raised TypeError('no width')",
		"Could not override 'lr'.\nTo append to your config use +lr=3\nKey 'lr' is not there" + hydra:  "Hydra refused the config: Could not override 'lr'.",
		traceback + "RuntimeError: Error(s) in loading:\n\tMissing key(s)\nwandb: \nwandb: View run":   "raised RuntimeError: Error(s) in loading",
		"[rank0]: ValueError: x\n[rank0]:[W102 10:00:00 ProcessGroupNCCL.cpp:1] Warning: leak":         "raised ValueError: x",
		"RuntimeError: CUDA error: device-side assert\nCUDA kernel errors might be reported later\n\n": "raised RuntimeError: CUDA error: device-side assert",
		traceback + "ValueError: survived\nstep 2\nstep 3":                                             "unknown",
		"(Pdb) \n" + traceback + "bdb.BdbQuit":                                                         "stint run -i`, which gives it a terminal, or skip",
		"(Pdb) \n" + traceback + "bdb.BdbQuit" + hydra:                                                 "stopped at a breakpoint",
		"-> breakpoint()\n(Pdb) ":                                                                   "stopped at a breakpoint",
		traceback + "EOFError: EOF when reading a line":                                             "asked for input",
		"ImportError: cannot import name 'x_pb2' from 'pkg' (/job/pkg/__init__.py)":                 "pkg/x_pb2.py is in your folder",
		"ImportError: cannot import name 'fast' from partially initialized module 'pkg' (circular)": "pkg/fast.cpython-312-x86_64-linux-gnu.so is in your folder",
		"ImportError: cannot import name 'typo' from 'pkg' (/job/pkg/__init__.py)":                  "raised ImportError",
		"ModuleNotFoundError: No module named 'lib.gen'":                                            "src/lib/gen.py is in your folder",
		"ModuleNotFoundError: No module named 'local'":                                              "tools/local.py is in your folder",
		"ModuleNotFoundError: No module named 'protos'":                                             "protos is in your folder",
		"ModuleNotFoundError: No module named 'wandb'":                                              "Python has no module wandb",
		"RuntimeError: [enforce fail at inline_container.cc:672] . unexpected pos 64 vs 0":          "the disk is full",
	} {
		got := diagnose.Failure(diagnose.Evidence{
			Status: &job.Status{State: job.Failed, Reason: job.ReasonError, Spec: &job.Spec{Command: job.Args("python", "tools/train.py")}},
			Lines:  strings.Split(log, "\n"),
			LeftOut: func(name string) (string, bool) {
				_, err := fs.Stat(ignored, name)
				return "rule", err == nil
			},
			Find: func(pattern string) []string {
				found, _ := fs.Glob(ignored, pattern)
				return found
			},
		})
		if !strings.Contains(got.Message+"; "+got.Fix, want) {
			t.Errorf("%q: got %+v, want %q", log, got, want)
		}
	}
}
