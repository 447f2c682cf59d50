package local

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/fakegpu"
)

// withGPUs gives the machine two A100s and a T4. The shared files that [fakegpu.SMI] lists change their state.
func (m *machine) withGPUs() *machine {
	m.Program("nvidia-smi", fakegpu.SMI)
	m.set("cards", "NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-80GB", "Tesla T4")
	return m
}

// set gives a shared file these lines.
func (m *machine) set(name string, lines ...string) {
	fakegpu.Write(m, m.shared, name, strings.Join(lines, "\n")+"\n")
}

func (m *machine) unset(name string) { m.Check(os.RemoveAll(filepath.Join(m.shared, name))) }

const sayGPUs = `echo "$STINT_JOB_ID=$CUDA_VISIBLE_DEVICES" >>"$SHARED/gpus"; await "$STINT_JOB_ID"`

func TestAGPUThatAnotherProgramUsesIsBusy(t *testing.T) {
	m := newMachine(t, "slots: 8").withGPUs()
	m.set("apps", "0 4242 6144 /usr/bin/blender")
	m.submit("all", sayGPUs, "--gpus", "3")
	m.submit("some", sayGPUs, "--gpus", "2")
	m.awaitLines("gpus", 1)
	m.waitsFor("all", "GPUsBusy", "GPU 0 by blender (pid 4242)")

	m.Says("doctor --on local", "GPU 0 by blender (pid 4242) with 6Gi", "gpuBusy.memory")

	// The job's own process is not somebody else's.
	m.set("apps", "0 4242 6144 /usr/bin/blender", "1 4243 9000 python")
	var nodes []job.Node
	m.Decode(&nodes, "top", "nodes")
	want := []job.Holder{{Job: "some", Name: m.Get("some").Name, GPUs: 2}, {Name: "blender (pid 4242)", GPUs: 1}}
	if diff := cmp.Diff(want, nodes[0].Holders); diff != "" || nodes[0].GPUs != 3 || *nodes[0].GPUsBusy != 3 {
		t.Errorf("got %+v\n%s", nodes[0], diff)
	}
	m.open("some")
	m.Stint("wait", "some")
	m.unset("apps")
	m.awaitLines("gpus", 2)
	m.wantLines("gpus", "some=1,2", "all=0,1,2")
}

func TestADesktopProgramLeavesTheGPUFree(t *testing.T) {
	m := newMachine(t, "gpus: 1").withGPUs()
	m.set("apps", "0 2201 258 /usr/libexec/gnome-remote-desktop-daemon")
	m.Stint("run", "--gpus", "1", "--", "true")

	m.configure("gpus: 1, gpuBusy: {memory: 100Mi}")
	m.submit("j", "true", "--gpus", "1")
	m.Contains(m.waitsFor("j", "GPUsBusy", "gnome-remote-desktop-daemon (pid 2201) with 258Mi").Fix, "gpuBusy.memory")
}

func TestAGPUThatAnUnlistedProgramUsesIsBusy(t *testing.T) {
	m := newMachine(t, "gpus: 1").withGPUs()
	m.set("memory.used.0", "70000")
	m.submit("j", "true", "--gpus", "1")
	m.waitsFor("j", "GPUsBusy", "GPU 0 by an unlisted program with 68.4Gi", "gpuBusy.memory is 1Gi")
	m.Says("top nodes", "an unlisted program: 1 GPU")
	m.unset("memory.used.0")
	m.Stint("wait", "j")
}

func TestAGPUWhoseMemoryIsBeingFreedIsWaitedFor(t *testing.T) {
	m := newMachine(t, "").withGPUs()
	m.submit("j", sayGPUs, "--gpus", "1", "--hold")
	m.set("memory.used.0.once", "70000")
	m.Stint("release", "j")
	m.awaitLines("gpus", 1)
	m.wantLines("gpus", "j=0")
}

func TestTheLimitThatMakesAGPUBusyIsNamed(t *testing.T) {
	m := newMachine(t, "gpus: 1").withGPUs()
	m.set("apps", "0 4002 250 python")
	m.set("utilization.gpu.0", "60")
	m.Says("doctor --on local", "works 60% of the time (gpuBusy.percent is 50)", "them, raise gpuBusy.percent in")
	m.set("apps", "0 4002 [N/A] python")
	m.set("memory.used.0", "[N/A]")
	m.Says("doctor --on local", "unknown amount of memory", "them, set gpuBusy.never in")
}

func TestABadSettingNamesItsTargetOnce(t *testing.T) {
	m := newMachine(t, "gpuBusy: {percent: 101}")
	m.refused(`stint: target "local": gpuBusy.percent is 101`, "run", "--", "true")
}

func TestALostGPUIsShownAndLeftOut(t *testing.T) {
	const lost = "GPU 1 is not handed out: GPU is lost"
	for _, driver := range []string{"goes-on", "stops allstop"} {
		t.Run(driver, func(t *testing.T) {
			m := newMachine(t, "").withGPUs()
			m.set("cards", "A100", "A100", "A100", "A100")
			for file := range strings.FieldsSeq(driver) {
				m.set(file)
			}
			m.submit("all", sayGPUs, "--gpus", "4", "--hold")
			m.set("lost.1")
			m.Stint("release", "all")
			m.waitsFor("all", job.ReasonCannotFit, lost)
			m.Says("doctor --on local", "3: A100, and 1 more", lost, "--gpu-reset -i 1")
			m.Says("queues", "0/3", lost)
			m.Try("top", "nodes").Exits(0).Prints("degraded", lost)
			m.refused("4 GPUs asked, this machine has 3 ("+lost, "run", "--gpus", "4", "--", "true")

			m.submit("three", sayGPUs, "--gpus", "3")
			m.AwaitText(func() string { return m.Stint("top") }, "80.0 GiB")
			m.open("three")
			m.Stint("wait", "three")
			m.unset("lost.1")
			m.awaitLines("gpus", 2)
			m.wantLines("gpus", "three=GPU-0000,GPU-2222,GPU-3333", "all=0,1,2,3")
		})
	}
}

func TestAGPUWhoseUseIsUnknownIsNotHandedOut(t *testing.T) {
	m := newMachine(t, "slots: 4").withGPUs()
	m.set("appsfail", "255 Unknown Error")
	m.submit("j", "true", "--gpus", "1")
	m.Contains(m.waitsFor("j", "GPUsUnknown", "what runs on 3 GPUs", "Unknown Error").Fix, "gpuBusy.never")
	m.Try("doctor", "--on", "local").Exits(1).Prints("Unknown Error", "gpuBusy.never")
	m.Stint("run", "--", "true")
	m.WantState("j", job.Queued, "")

	m.configure("gpuBusy: {never: true}")
	m.Stint("wait", "j")
}

func TestADriverThatHangsHoldsUpOnlyGPUJobs(t *testing.T) {
	m := newMachine(t, "slots: 2").withGPUs()
	m.set("appshang")
	m.submit("gpu", "true", "--gpus", "1")
	m.awaitLines("hung", 1)
	m.Stint("run", "--", "true")
	m.WantState("gpu", job.Queued, "")
	// The scheduler would have logged that it gave up, had the other job waited for that.
	if log, _ := os.ReadFile(m.LocalState("scheduler", "log")); strings.Contains(string(log), "does not answer") {
		t.Error("the job without GPUs waited for the driver")
	}
	m.unset("appshang")
	m.Stint("wait", "gpu")
}

func TestMIGInstancesAreHandedOutOneToANode(t *testing.T) {
	m := newMachine(t, "slots: 4").withGPUs()
	m.set("cards", "NVIDIA A100-SXM4-40GB")
	m.set("instances.0", "3g.20gb", "1g.5gb", "1g.5gb")
	m.refused("a MIG instance goes only to a node with --gpus 1", "run", "--gpus", "2", "--", "true")
	m.submit("a", sayGPUs, "--gpus", "1", "--gpu-type", "1g.5gb")
	m.awaitLines("gpus", 1)
	m.set("apps", "0 4243 4000 python")
	m.submit("b", sayGPUs, "--gpus", "1")
	m.awaitLines("gpus", 2)
	m.wantLines("gpus", "a=MIG-0-1", "b=MIG-0-0")
}

func TestAMDsGPUsAreHandedOut(t *testing.T) {
	const show = `echo "[${ROCR_VISIBLE_DEVICES-unset} ${HIP_VISIBLE_DEVICES-unset} ${CUDA_VISIBLE_DEVICES-unset}]"`
	m := newMachine(t, "slots: 4")
	m.Program("nvidia-smi", "echo 'NVIDIA-SMI has failed'; exit 9")
	fakegpu.AMD(t, m.shared, fakegpu.MI210, fakegpu.MI210, fakegpu.RX7900XTX, fakegpu.RyzenGraphics)
	m.Try("run", "--", "sh", "-c", show).Exits(0).Prints("[  ]", "this machine has 3 GPUs")
	m.Says("doctor --on local", "3: AMD Instinct MI210 (gfx90a), AMD Radeon RX 7900 XTX (gfx1100)")
	m.Contains(m.Stint("run", "--gpus", "1", "--gpu-type", "7900xtx", "--", "sh", "-c", show), "[2 unset 0]")
	shell := m.with("ROCR_VISIBLE_DEVICES=2,1", "HIP_VISIBLE_DEVICES=1")
	m.Contains(shell.Stint("run", "--gpus", "1", "--", "sh", "-c", show), "[1 unset 0]")

	fakegpu.AMDProgram(t, m.shared, 4242, "ollama", 8000, 0, 0, 0)
	m.submit("j", show+"; await j", "--gpus", "2")
	m.AwaitLog("j", "[1,2 unset 0,1]", 1)
	m.Says("top nodes", "ollama (pid 4242)")
	m.AwaitText(func() string { return m.Stint("top") }, "64.0 GiB", "20%")
	m.open("j")
	m.Stint("wait", "j")
	m.Says("get j -o json", "AMD Radeon RX 7900 XTX (gfx1100)", "6.10.5")
}
