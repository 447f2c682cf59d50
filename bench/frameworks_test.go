//go:build e2e

package bench

import (
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

const allReduce = `
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.full((1 << 20,), dist.get_rank() + 1.0)
dist.all_reduce(total)
assert total.min() == total.max() == 3
print("reduced")
dist.destroy_process_group()
`

// bothTorchruns takes the port.
const bothTorchruns = `
node() { torchrun --nnodes 2 --nproc-per-node 1 --node-rank "$1" --master-addr 127.0.0.1 --master-port "$0" allreduce.py; }
node 1 & node 0 && wait $!`

func TestFrameworks(t *testing.T) {
	t.Run("allreduce", func(t *testing.T) {
		u := harness.NewUser(t)
		u.Export("GLOO_SOCKET_IFNAME=lo")
		u.Write("allreduce.py", allReduce)
		reduces := func(program string, args ...string) {
			if out := u.Must(program, args...); !strings.Contains(out, "reduced") {
				t.Fatalf("%s printed %q", program, out)
			}
		}
		times := medians(7,
			func() { reduces("stint", "run", "--framework", "pytorch", "--nodes", "2", "--", "allreduce.py") },
			func() { reduces("sh", "-c", bothTorchruns, harness.UnusedPort(t)) },
			// TorchX prints the job's output on standard error.
			func() {
				reduces("sh", "-c", "torchx run -s local_cwd dist.ddp -j 2x1 --script allreduce.py --rdzv_port $0 2>&1", harness.UnusedPort(t))
			},
		)
		atMost(t, 1.1, times[0], "two torchrun commands", times[1])
		atMost(t, 1, times[0], "TorchX's dist.ddp", times[2])
	})
}
