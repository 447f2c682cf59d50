//go:build e2e

package slurm

import (
	"os"
	osuser "os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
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
	u.write("sum.py", "import os\nfrom mpi4py import MPI\nw = MPI.COMM_WORLD\nos.write(1, b'sum %d of %d\\n' % (w.allreduce(w.rank + 1), w.size))\n")
	out := u.stint("run", "--nodes", "2", "--procs-per-node", "2", "--framework", "mpi", "--conda", condaPrefix("openmpi"), "--", "python", "sum.py")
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
	u.slurm("sh", "-ec", `cd "$0"; mkdir etc; echo 'the image' >etc/which
		cp -L --parents /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') .`, image)
	account, err := osuser.Lookup("stint-test")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(account.HomeDir, ".bash_profile"), []byte("PATH=$PATH:"+condaPrefix("apptainer")+"/bin\n"), 0o644))
	u.write("code", "the code\n")
	id := u.submit("--nodes", "2", "--image", image, "--", "sh", "-c", `read -r a </etc/which; read -r b <code; echo "$a, $b, rank $STINT_RANK" >seen`)
	if log := u.stint("logs", "-f", id); u.get(id).State != job.Succeeded {
		t.Fatal(log)
	}
	u.stint("pull", id, "--to", "out")
	wantAll(t, u.read("out/.replicas/worker-1/seen"), "the image, the code, rank 1")
}
