package local

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

// withGPUs gives the machine two A100s and a T4. Other programs' use of them is the shared file "apps".
func (m *machine) withGPUs() *machine {
	m.program("nvidia-smi", `case $1 in
--query-gpu=index,uuid,name) printf '0, GPU-aaa, NVIDIA A100-SXM4-80GB\n1, GPU-bbb, NVIDIA A100-SXM4-80GB\n2, GPU-ccc, Tesla T4\n' ;;
--query-compute-apps=*) cat "${0%/*}/apps" 2>/dev/null || true ;;
esac`)
	return m
}

const sayGPUs = `echo "$STINT_JOB_ID=$CUDA_VISIBLE_DEVICES" >>"$SHARED/gpus"; await "$STINT_JOB_ID"`

func TestEachGPUGoesToOneJob(t *testing.T) {
	m := newMachine(t, "slots: 8").withGPUs()
	m.submit("a", sayGPUs, "--gpus", "2")
	m.awaitLines("gpus", 1)
	m.submit("b", sayGPUs, "--gpus", "1")
	m.awaitLines("gpus", 2)
	m.submit("c", sayGPUs, "--gpus", "2")
	m.waitsFor("c", "Resources", "2 GPUs asked, 0 of 3 free, held by a, b")
	if got := m.get("a").Replicas[0].GPUs; !slices.Equal(got, []string{"0", "1"}) {
		t.Errorf("a shows the GPUs %q", got)
	}
	m.open("a")
	m.awaitLines("gpus", 3)
	m.wantLines("gpus", "a=0,1", "b=2", "c=0,1")
}

func TestAJobThatAsksForNoGPUSeesNoneAndIsTold(t *testing.T) {
	m := newMachine(t, "").withGPUs().with("CUDA_VISIBLE_DEVICES=0,1")
	for range 2 {
		r := m.try("run", "--", "sh", "-c", `echo "[${CUDA_VISIBLE_DEVICES-unset}]"`)
		if r.stdout != "[]" || !strings.Contains(r.stderr, "2 GPUs") || !strings.Contains(r.stderr, "--gpus") {
			t.Errorf("got %+v", r)
		}
	}
}

func TestGPUsAreChosenWithinWhatTheSubmitterAllows(t *testing.T) {
	m := newMachine(t, "").withGPUs()
	gpus := func(m *machine, flags ...string) string {
		return m.stint(slices.Concat([]string{"run", "--gpus", "1"}, flags, []string{"--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"})...)
	}
	got := []string{gpus(m.with("CUDA_VISIBLE_DEVICES=1,2")), gpus(m.with("CUDA_VISIBLE_DEVICES=GPU-ccc")), gpus(m, "--gpu-type", "t4")}
	if want := []string{"1 PCI_BUS_ID", "2 PCI_BUS_ID", "2 PCI_BUS_ID"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	m.with("CUDA_VISIBLE_DEVICES=2").refused(`2 GPUs asked, and the job may use 1 of this machine's 3 (CUDA_VISIBLE_DEVICES is "2")`, "run", "--gpus", "2", "--", "true")
	m.refused("this machine has NVIDIA A100-SXM4-80GB, Tesla T4", "run", "--gpus", "1", "--gpu-type", "h100", "--", "true")
	m.refused("stint sets the job's CUDA_VISIBLE_DEVICES", "run", "-e", "CUDA_VISIBLE_DEVICES=0", "--", "true")
}

func TestAGPUThatAnotherProgramUsesIsBusy(t *testing.T) {
	m := newMachine(t, "slots: 8").withGPUs()
	m.write(filepath.Join(m.shared, "apps"), "GPU-aaa, 4242, /usr/bin/blender\n")
	m.submit("all", sayGPUs, "--gpus", "3")
	m.submit("some", sayGPUs, "--gpus", "2")
	m.awaitLines("gpus", 1)
	m.waitsFor("all", "GPUsBusy", "GPU 0 by blender (pid 4242)")

	// The job's own process is not somebody else's.
	m.write(filepath.Join(m.shared, "apps"), "GPU-aaa, 4242, /usr/bin/blender\nGPU-bbb, 4243, python\n")
	nodes := decode[[]job.Node](m, "top", "nodes")
	want := []job.Holder{{Job: "some", Name: m.get("some").Name, GPUs: 2}, {Name: "blender (pid 4242)", GPUs: 1}}
	if diff := cmp.Diff(want, nodes[0].Holders); diff != "" || nodes[0].GPUs != 3 || *nodes[0].GPUsBusy != 3 {
		t.Errorf("got %+v\n%s", nodes[0], diff)
	}
	m.open("some")
	m.stint("wait", "some")
	m.write(filepath.Join(m.shared, "apps"), "")
	m.awaitLines("gpus", 2)
	m.wantLines("gpus", "some=1,2", "all=0,1,2")
}

func TestEachReplicaHasItsOwnGPUsWithoutNvidiaSMI(t *testing.T) {
	m := newMachine(t, "slots: 1, gpus: 4")
	got := strings.Split(m.stint("run", "--nodes", "2", "--gpus", "2", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"), "\n")
	if slices.Sort(got); !slices.Equal(got, []string{"[worker-0] 0,1", "[worker-1] 2,3"}) {
		t.Errorf("got %q", got)
	}
}

func TestWhatCanNeverFitIsRefused(t *testing.T) {
	m := newMachine(t, "gpus: 4, cpus: 8, memory: 16Gi, queues: {small: {gpus: 1}}, shares: {vision: {}}")
	for want, flags := range map[string]string{
		"6 GPUs asked, this machine has 4":            "--gpus 3 --nodes 2",
		"2 GPUs asked, queue small holds at most 1":   "--gpus 2 --queue small",
		"8.5 CPUs asked, this machine has 8":          "--cpus 8.5",
		"20Gi of memory asked, this machine has 16Gi": "--memory 20Gi",
		"of disk asked":                                  "--disk 4000Ti",
		"at most 256 nodes":                              "--nodes 300",
		`no queue "smal" (did you mean "small"?)`:        "--queue smal",
		`no share "visoin"`:                              "--share visoin",
		"their type is not known":                        "--gpus 1 --gpu-type a100",
		"podman does not work (not in this test), and d": "--image python:3",
	} {
		m.refused(want, slices.Concat([]string{"run"}, strings.Fields(flags), []string{"--", "true"})...)
	}
	m.configure("")
	m.refused("nvidia-smi failed: not in this test", "run", "--gpus", "1", "--", "true")
	if jobs := decode[[]job.Status](m, "ls"); len(jobs) > 0 {
		t.Errorf("a refusal left %d jobs", len(jobs))
	}
}

func TestDoctorFindsWhatIsAmiss(t *testing.T) {
	m := newMachine(t, "gpus: 4, container: docker, shares: {a: {quota: 3}, b: {quota: 3}}").withGPUs()
	r := m.try("doctor", "--on", "local")
	for _, want := range []string{"nvidia-smi finds 3", "the quotas add up to 6 GPUs", "docker does not work"} {
		if r.code == 0 || !strings.Contains(r.stdout, want) {
			t.Errorf("doctor exited with %d, and lacks %q:\n%s", r.code, want, r.stdout)
		}
	}
	m.configure("")
	if got := m.stint("doctor", "--on", "local"); !strings.Contains(got, "3: NVIDIA A100-SXM4-80GB, Tesla T4") {
		t.Errorf("doctor says:\n%s", got)
	}
}
