//go:build e2e

package slurm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stintml/stint/job"
)

func TestAJobOnASharedHomeKeepsToItsOwnCodeAndEnvironment(t *testing.T) {
	t.Parallel()
	u := direct(t)
	// This is what `pip install -e` leaves.
	const install = `python3 -m venv --without-pip .venv; echo .venv > .gitignore; mkdir src; echo 'print("as submitted")' > src/model.py
echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/model.pth"; pwd -P | tr -d '\n'`
	folder, err := u.command("sh", "-ec", install).Output()
	if err != nil {
		t.Fatal(err)
	}
	id := u.submit("--hold", "--", filepath.Join(string(folder), ".venv/bin/python"), "-c", "import model")
	u.write("src/model.py", `raise SystemExit("edited")`)
	u.stint("release", id)
	u.stint("wait", id)
	u.wantState(id, job.Succeeded, "")
	wantAll(t, u.stint("logs", id), "as submitted")

	// An environment that is active as the job starts, as by a profile, is not the one that the job installs into.
	venv := filepath.Join(string(folder), ".venv")
	u.stint("run", "-e", "VIRTUAL_ENV="+venv, "--", "sh", "-ec", `"$VIRTUAL_ENV/bin/python" -c 'import sys; open(sys.prefix + "/installed", "w")'`)
	if _, err := os.Stat(filepath.Join(venv, "installed")); err == nil {
		t.Error("the job wrote in the user's environment")
	}
}
