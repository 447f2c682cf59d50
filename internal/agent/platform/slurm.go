package platform

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// SlurmLeaderHost names the variable in which the batch step gives rank 0 its address.
const SlurmLeaderHost = "STINT_SLURM_LEADER_HOST"

var slurm = Platform{Identify: identifySlurmTask, ShapeEnv: shapeSlurmEnv, SharesHome: true, HasSlurm: true, BuildsAhead: true, NetworkDisk: true, SignalsAll: true, SignalLag: 50 * time.Millisecond}

// identifySlurmTask reads what srun leaves for each task. The batch step gives the trial and attempt as flags.
func identifySlurmTask(_ context.Context, p *plan.Plan, id *Identity) error {
	rank, err := strconv.Atoi(os.Getenv("SLURM_PROCID"))
	if err != nil {
		return job.Errorf(job.ErrInvalid, "SLURM_PROCID is %q: on Slurm the agent must be started by srun", os.Getenv("SLURM_PROCID"))
	}
	id.Rank = rank
	id.Node = os.Getenv("SLURMD_NODENAME")
	id.Allocated, _ = strconv.Atoi(os.Getenv("SLURM_JOB_NUM_NODES")) // Slurm sets it in every step
	if rank == 0 {
		id.Host = os.Getenv(SlurmLeaderHost)
	}
	id.GPUVendor = gpu.OwnRoot().Vendor()
	slot, known := p.Spec.Slot(rank)
	// By default Slurm puts the same list in every vendor's variable, and ROCm would apply it twice (gres.conf(5), Flags).
	devices := gpu.Given(id.GPUVendor, envvars.Parse(os.Environ()))
	switch {
	case p.Spec.Sbatch != nil && id.GPUVendor == gpu.AMD:
		// A script sees the GPUs that it would under sbatch, however it came by them.
	case p.Spec.Sbatch == nil && known && slot.Role.Resources.GPUs == 0:
		id.GPUs = []string{}
	case devices != "":
		id.GPUs = strings.Split(devices, ",")
	}
	return nil
}
