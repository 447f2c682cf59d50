package platform

import (
	"slices"
	"testing"

	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/fakegpu"
)

// Flags in gres.conf(5) decides which variables Slurm sets: all by default, and only ROCr's with AutoDetect=rsmi.
func TestSlurmGivesAMDsGPUsInEitherVariable(t *testing.T) {
	root := t.TempDir()
	fakegpu.AMD(t, root, fakegpu.MI210)
	t.Setenv(gpu.RootVariable, root)
	t.Setenv("SLURM_PROCID", "0")
	t.Setenv(gpu.ROCrVariable, "2,3")
	for _, cuda := range []string{"2,3", ""} {
		t.Setenv(gpu.CUDAVariable, cuda)
		var id Identity
		err := identifySlurmTask(t.Context(), &plan.Plan{Spec: job.Spec{Resources: job.Resources{GPUs: 2}}}, &id)
		if err != nil || id.GPUVendor != gpu.AMD || !slices.Equal(id.GPUs, []string{"2", "3"}) {
			t.Errorf("with CUDA's variable %q: %+v, %v", cuda, id, err)
		}
	}
}
