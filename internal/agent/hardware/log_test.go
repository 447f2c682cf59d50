package hardware

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const (
	ecc       = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
	eccFault  = "uncorrectable ECC error"
	assertion = "RuntimeError: CUDA error: device-side assert triggered"
	// later stands for an hour that passes.
	later = "(later)"

	traceback = "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n    step()"
	shapes    = traceback + "\nRuntimeError: mat1 and mat2 shapes cannot be multiplied (4x3 and 2x1)"
	steps     = "step=1 loss=1\nstep=2 loss=1\nstep=3 loss=1"
	prompt    = "prompt: fix '" + ecc + "' for me"
	xid       = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1234, GPU has fallen off the bus."
	xidFault  = "Xid 79, GPU has fallen off the bus"
	peer      = "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error"
)

func read(log *Log, lines ...string) *Finding {
	now := time.Date(2027, time.January, 2, 12, 0, 0, 0, time.UTC)
	for line := range strings.SplitSeq(strings.Join(lines, "\n"), "\n") {
		if line == later {
			now = now.Add(time.Hour)
			continue
		}
		log.Line([]byte(line), func() time.Time { return now })
	}
	return log.Fault()
}

func TestFaultsInTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		lines []string
		want  *Finding
	}{
		"PyTorch":      {[]string{"[rank3]: " + ecc, "For debugging consider passing CUDA_LAUNCH_BLOCKING=1"}, &Finding{Evidence: eccFault}},
		"bare":         {[]string{"CUDA error: uncorrectable ECC error"}, &Finding{Evidence: eccFault}},
		"XLA":          {[]string{"INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE"}, &Finding{Evidence: eccFault}},
		"NCCL":         {[]string{"NCCL WARN Cuda failure 'uncorrectable NVLink error detected during the execution'"}, &Finding{Evidence: "uncorrectable NVLink error"}},
		"pynvml":       {[]string{"pynvml.NVMLError_GpuIsLost: GPU is lost"}, &Finding{Evidence: gpuLost}},
		"nvidia-smi":   {[]string{"Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error"}, &Finding{Evidence: gpuLost}},
		"Xid":          {[]string{"[ 91.2] NVRM: Xid (PCI:0000:3b:00): 79, pid=7, name=python, GPU has fallen off the bus."}, &Finding{Evidence: xidFault}},
		"older Xid":    {[]string{"NVRM: Xid (0000:03:00): 48, An uncorrectable double bit error"}, &Finding{Evidence: "Xid 48, double bit ECC error"}},
		"reset needed": {[]string{"NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"}, &Finding{Evidence: "Xid 154, GPU Reset Required"}},

		"the clean-up fails too":  {[]string{ecc, "AttributeError: 'NoneType' object has no attribute 'close'"}, &Finding{Evidence: eccFault}},
		"memory ran out earlier":  {[]string{"torch.OutOfMemoryError: CUDA out of memory", ecc}, &Finding{Evidence: eccFault}},
		"it hangs in silence":     {[]string{ecc, later}, &Finding{Evidence: eccFault}},
		"a bug was long ago":      {[]string{assertion, later, ecc}, &Finding{Evidence: eccFault}},
		"srun names the node":     {[]string{"srun: error: n1: task 0: Exited with exit code 2", ecc, "srun: error: gpu-07: tasks 4-7: Exited with exit code 1", "srun: error: n1: tasks 0-3: Terminated"}, &Finding{Evidence: eccFault, Node: "gpu-07"}},
		"the line holds a secret": {[]string{"token=hunter2 " + ecc}, &Finding{Evidence: eccFault}},

		"an assert":             {[]string{assertion}, nil},
		"an illegal address":    {[]string{"RuntimeError: CUDA error: an illegal memory access was encountered"}, nil},
		"a launch failure":      {[]string{"RuntimeError: CUDA error: unspecified launch failure"}, nil},
		"a peer's memory":       {[]string{"RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"}, nil},
		"an NCCL timeout":       {[]string{"Watchdog caught collective operation timeout", "ncclRemoteError: A call failed possibly due to a network error"}, nil},
		"nvidia-smi's table":    {[]string{"| GPU  Name  Persistence-M | Bus-Id  Disp.A | Volatile Uncorr. ECC |"}, nil},
		"a recovery that ended": {[]string{"NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"}, nil},
		"a shell's trace":       {[]string{"+ grep 'uncorrectable ECC error' old.log"}, nil},
		"source in a traceback": {[]string{`    if "uncorrectable ECC error" in str(err):`, "NameError: name 'err' is not defined"}, nil},
		"a mention, then a bug": {[]string{"the last run had an uncorrectable ECC error", assertion}, nil},
		"what follows a bug":    {[]string{assertion, "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"}, nil},
		"the job went on":       {[]string{ecc, later, "step 9000"}, nil},
	} {
		if diff := cmp.Diff(c.want, read(new(Log), c.lines...)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestWhatFollowsAFault(t *testing.T) {
	const stack = "Exception raised from c10_cuda_check_implementation at CUDAException.cpp:43 (most recent call first):\nframe #0: c10::Error::Error()"
	for name, c := range map[string]struct {
		lines []string
		// failed and stalled say whether the fault counts in a job that then fails, and in one that is stopped.
		failed, stalled bool
	}{
		"a C++ stack":               {[]string{"terminate called after throwing an instance of 'c10::Error'", "  what():  CUDA error: uncorrectable ECC error encountered", stack}, true, true},
		"a peer's error":            {[]string{traceback, ecc, "step=8", traceback, peer, stack}, true, true},
		"a peer prints late":        {[]string{traceback, ecc, steps, traceback, peer}, true, true},
		"other tasks go on":         {[]string{ecc, "srun: error: n1: task 0: Exited with exit code 1", steps}, true, true},
		"a chained error":           {[]string{traceback, ecc, "During handling of the above exception, another exception occurred:", traceback, "OSError: x"}, true, true},
		"the script's next step":    {[]string{traceback, ecc, traceback, "FileNotFoundError: model.pt"}, true, true},
		"a launcher's error":        {[]string{xid, traceback, "RuntimeError: CUDA error: unspecified launch failure", "subprocess.CalledProcessError: 1"}, true, true},
		"a trap shows dmesg":        {[]string{"RuntimeError: CUDA error: unspecified launch failure", xid, "cleaning up"}, true, true},
		"an Xid of today":           {[]string{"[Sat Jan  2 11:59:00 2027] " + xid}, true, true},
		"hours with little printed": {[]string{traceback, ecc, later, "waiting", later, "waiting", later, "saving at step 7"}, false, true},
		"a logged error":            {[]string{"failed: CUDA error: uncorrectable ECC error encountered", "waiting"}, false, true},

		"a prompt, steps and a bug":  {[]string{prompt, steps, shapes}, false, false},
		"a prompt and a bug":         {[]string{prompt, shapes}, false, false},
		"a prompt and an exit":       {[]string{prompt, "loss is NaN"}, false, false},
		"a prompt and a timeout":     {[]string{prompt, "step=1", peer}, false, false},
		"a question":                 {[]string{"why does CUDA error: uncorrectable ECC error happen?"}, false, false},
		"an Xid and a bug":           {[]string{xid, shapes}, false, false},
		"an old log and a bug":       {[]string{ecc, shapes}, false, false},
		"caught, steps and an exit":  {[]string{traceback, ecc, steps, "loss is NaN"}, false, false},
		"caught, a step and a bug":   {[]string{traceback, ecc, "step=1", shapes, peer}, false, false},
		"caught, and hours of steps": {[]string{traceback, ecc, later, steps, peer}, false, false},
		"caught, and days of output": {[]string{traceback, ecc, strings.Repeat(later+"\ntick\n", 40)}, false, false},
		"dmesg's old date":           {[]string{"[Mon Dec  7 03:11:02 2026] " + xid, peer}, false, false},
		"syslog's old date":          {[]string{"Dec  7 03:11:02 n1 kernel: " + xid, peer}, false, false},
		"an old ISO date":            {[]string{"2026-12-07 03:11:02 " + ecc}, false, false},
		"long before, since boot":    {[]string{"[   91.2] " + xid, peer}, false, false},
	} {
		log := &Log{Uptime: 100 * time.Hour}
		if failed, stalled := read(log, c.lines...) != nil, log.Stall() != nil; failed != c.failed || stalled != c.stalled {
			t.Errorf("%s: a fault after a failure: %t, after a stop: %t", name, failed, stalled)
		}
	}
}

func TestWhichNodePrintedAFault(t *testing.T) {
	const (
		first  = "srun: error: n1: tasks 0-1: Exited with exit code 1"
		second = "srun: error: n2: tasks 2-3: Exited with exit code 1"
		killed = "srun: error: n2: tasks 2-3: Terminated"
	)
	for want, logs := range map[string][][]string{
		"n2": {
			{ecc, second},
			{second, ecc},
			{"2: " + ecc, "0: " + peer, first, killed},
			{"[rank3]: " + ecc, "[rank0]: " + peer, first, second},
			{"n2:811:902 [1] enqueue.cc:61 NCCL WARN Cuda failure 'uncorrectable ECC error encountered'", peer, first},
			{"[rank1]: " + ecc, peer, "  host      : n1\n  rank      : 0 (local_rank: 0)", first, "  host      : n2\n  rank      : 1 (local_rank: 0)", second},
		},
		"perhaps n2 n1": {
			{ecc, peer, first, second},
			{ecc, peer, first, killed},
			{"[rank1]: " + ecc, "[rank9]: " + peer, first, second},
		},
		"perhaps n1 n2": {{ecc, first, second}},
		"perhaps n1":    {{ecc, peer, first}},
		"perhaps":       {{ecc}},
	} {
		for _, lines := range logs {
			fault := read(new(Log), lines...)
			got := fault.Node
			if got == "" {
				got = strings.TrimSpace("perhaps " + strings.Join(fault.Suspects, " "))
			}
			if got != want {
				t.Errorf("%q: got %s, want %s", lines, got, want)
			}
		}
	}
}

func TestAHostIsBlamedOnlyIfItIsOneOfTheJobsNodes(t *testing.T) {
	for host, want := range map[string]string{"n2": "n2", "n2.example.org": "n2", "container": "", "": ""} {
		if got := NodeNamed(host, []string{"n1", "n2"}); got != want {
			t.Errorf("%q gave %q", host, got)
		}
	}
}

func TestAnApplicationsXidIsNoFault(t *testing.T) {
	for _, code := range strings.Fields("13 31 43 45 63 68 92 109 480") {
		if got := read(new(Log), "NVRM: Xid (PCI:0000:3b:00): "+code+", pid=79, name=python"); got != nil {
			t.Errorf("Xid %s gave %+v", code, got)
		}
	}
}

func TestTheLogBlamesOnlyTheReplicasOwnGPU(t *testing.T) {
	driver := driverOf(&Answer{Output: healthy0 + healthy1}, "1")
	driver.Check(t.Context(), "")
	for bus, want := range map[string]*Finding{
		"0000:3b:00": nil,
		"0000:ff:00": nil,
		"0000:af:00": {Evidence: "Xid 79, GPU has fallen off the bus", Device: "1"},
	} {
		got := read(&Log{Identify: driver.Identify}, "NVRM: Xid (PCI:"+bus+"): 79, GPU has fallen off the bus.")
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", bus, diff)
		}
	}
}

func FuzzLog(f *testing.F) {
	f.Add(ecc + "\nsrun: error: n2: task 1: Exited with exit code 1")
	f.Add("NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)")
	f.Add("Unable to determine the device handle for GPU1: 0000:AF:00.0: Unknown Error")
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "hunter2"
		fault := read(new(Log), strings.Split(strings.ReplaceAll(text, ",", ","+secret), "\n")...)
		if fault != nil && (fault.Evidence == "" || strings.Contains(fault.Evidence, secret)) {
			t.Errorf("the evidence is %q", fault.Evidence)
		}
	})
}
