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
)

func read(log *Log, lines ...string) *Finding {
	now := time.Now()
	for _, line := range lines {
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
		"Xid":          {[]string{"[ 91.2] NVRM: Xid (PCI:0000:3b:00): 79, pid=7, name=python, GPU has fallen off the bus."}, &Finding{Evidence: "Xid 79, GPU has fallen off the bus"}},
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
