//go:build e2e

package bench

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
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
		s := newSandbox(t, "")
		s.env = append(s.env, "GLOO_SOCKET_IFNAME=lo")
		check(t, os.WriteFile(filepath.Join(s.dir, "allreduce.py"), []byte(allReduce), 0o644))
		reduces := func(program string, args ...string) {
			if out := s.run(program, args...); !strings.Contains(out, "reduced") {
				t.Fatalf("%s printed %q", program, out)
			}
		}
		times := medians(7,
			func() { reduces("stint", "run", "--framework", "pytorch", "--nodes", "2", "--", "allreduce.py") },
			func() { reduces("sh", "-c", bothTorchruns, unusedPort(t)) },
			// TorchX prints the job's output on standard error.
			func() {
				reduces("sh", "-c", "torchx run -s local_cwd dist.ddp -j 2x1 --script allreduce.py --rdzv_port $0 2>&1", unusedPort(t))
			},
		)
		atMost(t, 1.1, times[0], "two torchrun commands", times[1])
		atMost(t, 1, times[0], "TorchX's dist.ddp", times[2])
	})
}

func unusedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}
