//go:build e2e

package slurm

import (
	"os"
	osuser "os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

func notInCI(t *testing.T) {
	if os.Getenv("CI") == "true" {
		t.Skip("not in the subset for CI")
	}
}

func TestMPIOnTwoNodes(t *testing.T) {
	notInCI(t)
	t.Parallel()
	u := overSSH(t)
	u.Write("sum.py", "import os\nfrom mpi4py import MPI\nw = MPI.COMM_WORLD\nos.write(1, b'sum %d of %d\\n' % (w.allreduce(w.rank + 1), w.size))\n")
	out := u.Stint("run", "--nodes", "2", "--procs-per-node", "2", "--framework", "mpi", "--conda", harness.Conda("openmpi"), "--", "python", "sum.py")
	if strings.Count(out, "sum 10 of 4") != 4 {
		t.Errorf("the output is:\n%s", out)
	}
}

func TestImageThroughApptainer(t *testing.T) {
	notInCI(t)
	t.Parallel()
	settings := sshSettings()
	settings["container"] = "apptainer"
	u := newUser(t, settings)
	image := sharedFolder(t)
	u.Must("sh", "-ec", `cd "$0"; mkdir etc; echo 'the image' >etc/which
		cp -L --parents /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') .`, image)
	account, err := osuser.Lookup("stint-test")
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(filepath.Join(account.HomeDir, ".bash_profile"), []byte("PATH=$PATH:"+harness.Conda("apptainer")+"/bin\n"), 0o644))
	u.Write("code", "the code\n")
	id := u.submit("--nodes", "2", "--image", image, "--", "sh", "-c", `read -r a </etc/which; read -r b <code; echo "$a, $b, rank $STINT_RANK" >seen`)
	if log := u.Stint("logs", "-f", id); u.Get(id).State != job.Succeeded {
		t.Fatal(log)
	}
	u.Stint("pull", id, "--to", "out")
	u.Contains(u.Read("out/.replicas/worker-1/seen"), "the image, the code, rank 1")
}
