package local

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

// withGPUs gives the machine two A100s and a T4. Other programs' use of them is the shared file "apps".
func (m *machine) withGPUs() *machine {
	m.Program("nvidia-smi", `case $1 in
--query-gpu=index,uuid,name) printf '0, GPU-aaa, NVIDIA A100-SXM4-80GB\n1, GPU-bbb, NVIDIA A100-SXM4-80GB\n2, GPU-ccc, Tesla T4\n' ;;
--query-compute-apps=*) cat "${0%/*}/apps" 2>/dev/null || true ;;
esac`)
	return m
}

const sayGPUs = `echo "$STINT_JOB_ID=$CUDA_VISIBLE_DEVICES" >>"$SHARED/gpus"; await "$STINT_JOB_ID"`

func TestAGPUThatAnotherProgramUsesIsBusy(t *testing.T) {
	m := newMachine(t, "slots: 8").withGPUs()
	m.Write(filepath.Join(m.shared, "apps"), "GPU-aaa, 4242, /usr/bin/blender\n")
	m.submit("all", sayGPUs, "--gpus", "3")
	m.submit("some", sayGPUs, "--gpus", "2")
	m.awaitLines("gpus", 1)
	m.waitsFor("all", "GPUsBusy", "GPU 0 by blender (pid 4242)")

	// The job's own process is not somebody else's.
	m.Write(filepath.Join(m.shared, "apps"), "GPU-aaa, 4242, /usr/bin/blender\nGPU-bbb, 4243, python\n")
	var nodes []job.Node
	m.Decode(&nodes, "top", "nodes")
	want := []job.Holder{{Job: "some", Name: m.Get("some").Name, GPUs: 2}, {Name: "blender (pid 4242)", GPUs: 1}}
	if diff := cmp.Diff(want, nodes[0].Holders); diff != "" || nodes[0].GPUs != 3 || *nodes[0].GPUsBusy != 3 {
		t.Errorf("got %+v\n%s", nodes[0], diff)
	}
	m.open("some")
	m.Stint("wait", "some")
	m.Write(filepath.Join(m.shared, "apps"), "")
	m.awaitLines("gpus", 2)
	m.wantLines("gpus", "some=1,2", "all=0,1,2")
}
