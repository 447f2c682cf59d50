//go:build e2e

package slurm

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness"
)

const (
	torchSum = `import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"sum={total} nccl={os.environ['NCCL_SOCKET_IFNAME']}")
dist.destroy_process_group()
`
	jaxSum = `import jax
jax.distributed.initialize()
total = jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i")(jax.numpy.full(1, jax.process_index() + 1))
print(f"sum={total[0]} gpus={jax.config.read('jax_cuda_visible_devices')}")
`
	daskSum = `import distributed
if __name__ == "__main__":
    with distributed.Client() as client:
        client.wait_for_workers(2, timeout=120)
        print(f"sum={client.submit(sum, [1, 2]).result()}")
`
)

// runPython runs a job that ends with train.py, in one of the testbed's conda environments.
func (u *user) runPython(conda, source string, args ...string) harness.Result {
	u.Helper()
	u.Patience = 5 * time.Minute
	u.Write("train.py", source)
	flags := []string{"run", "--timeout", "4m", "--conda", harness.Conda(conda), "-e", "OMP_NUM_THREADS=1", "-e", "TPU_SKIP_MDS_QUERY=1"}
	return u.Try(slices.Concat(flags, args, []string{"train.py"})...)
}

// Each node's name is 127.0.1.1 on that node, as on Debian, so a library that listens on it cannot be reached.
func TestNodesWhoseNamesAreLoopback(t *testing.T) {
	t.Parallel()
	u := direct(t)
	dir := u.startCluster("apart", "apart")
	u.Export("SLURM_CONF=" + filepath.Join(dir, "slurm.conf"))

	u.runPython("pytorch", torchSum, "--nodes", "2", "--", "torchrun").Exits(0).Prints("[worker-0] sum=3 nccl=net-n1", "[worker-1] sum=3 nccl=net-n2")
	if os.Getenv("CI") == "true" {
		return
	}
	u.runPython("pytorch", torchSum, "--nodes", "2", "--framework", "pytorch", "--").Exits(0).Prints("[worker-1] sum=3 nccl=net-n2")
	u.runPython("jax", jaxSum, "--nodes", "2", "--").Exits(0).Prints("[worker-1] sum=3")
	u.runPython("dask", daskSum, "--nodes", "2", "--framework", "dask", "--").Exits(0).Prints("sum=3")
}

func TestJAXKeepsAllGPUs(t *testing.T) {
	notInCI(t)
	t.Parallel()
	gpus.Lock()
	defer gpus.Unlock()
	u := direct(t)
	u.runPython("jax", jaxSum, "--gpus", "2", "--").Exits(0).Prints("sum=1 gpus=all")
	u.runPython("jax", jaxSum, "--gpus", "2", "--nodes", "2", "--").Exits(0).Prints("[worker-1] sum=3 gpus=all")
	u.runPython("jax", jaxSum, "--gpus", "2", "--nodes", "2", "--framework", "jax", "--").Exits(0).Prints("[worker-1] sum=3 gpus=0,1")
}
