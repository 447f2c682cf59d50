//go:build e2e

package slurm

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// isSite is set on the cluster that test/testbed/slurm/site.sh describes.
var isSite = os.Getenv("STINT_TEST_SITE") == "true"

func needSite(t *testing.T) {
	if !isSite {
		t.Skip("this runs on the site, which run.sh starts too")
	}
	t.Parallel()
}

func TestSiteTranscripts(t *testing.T) {
	needSite(t)
	transcripts(t, "testdata/site", overSSH)
}

func TestSiteMarginFitsEveryLimit(t *testing.T) {
	needSite(t)
	u := overSSH(t)
	for flags, want := range map[string]string{
		"--timeout 1h":                                          "1:12:00",
		"--timeout 1h --set slurm.qos=hour":                     "1:00:00",
		"--timeout 25m --share brief":                           "30:00",
		"--timeout 15m --set slurm.qos=hour --queue capped":     "20:00",
		"--timeout 5m --queue main,short":                       "10:00",
		"--timeout 15m --queue short,capped,main":               "20:00",
		"--timeout 9h --until-done --set slurm.qos=hour":        "1:00:00",
		"--set slurm.time=9h --until-done --queue short,capped": "20:00",
	} {
		id := u.submit(append(strings.Fields(flags), "--hold", "--", "true")...)
		if got := strings.TrimSpace(u.Must("squeue", "-h", "-j", u.Get(id).BackendID, "-o", "%l")); got != want {
			t.Errorf("with %s the job asks for %s, and not %s", flags, got, want)
		}
	}
}

func TestSiteDoctorFindsWhatSlurmWouldRefuse(t *testing.T) {
	needSite(t)
	for want, settings := range map[string]map[string]any{
		"to one of yours: brief, lab":         {"defaults": map[string]any{}},
		"allow: hour, normal, onegpu, single": {"defaults": map[string]any{"slurm": map[string]any{"account": "lab", "qos": "twenty"}}},
		"30m that account brief allows":       {"defaults": map[string]any{"share": "brief", "timeout": "2h"}},
		"(QOS twenty), 5m unless you ask":     {"queue": "capped"},
		"No cluster 'absent'":                 {"cluster": "absent"},
	} {
		u := newUser(t, settings)
		u.Export("SBATCH_ACCOUNT=")
		u.Try("doctor").Prints(want)
	}
}

// The job ends with no record, and then the controller forgets it.
func TestSiteSecondClusterAndItsHistory(t *testing.T) {
	needSite(t)
	settings := sshSettings()
	settings["cluster"] = "second"
	u := newUser(t, settings)
	dir := u.startCluster("second", "joined")
	onSecond := func(args ...string) string { return u.Must(args[0], append([]string{"-M", "second"}, args[1:]...)...) }

	u.Write("job.sbatch", "#SBATCH --clusters=second\nsrun printenv SLURM_CLUSTER_NAME\n")
	u.Contains(u.Stint("run", "-f", "job.sbatch"), "second")
	u.Write("other.sbatch", "#SBATCH -M test\ntrue\n")
	u.Contains(u.refused("-f", "other.sbatch"), "other.sbatch:1", "cluster=test")

	running := u.submit("--nodes", "2", "--", "sh", "-c", "echo working; sleep 600")
	u.AwaitLog(running, "working", 2)
	u.Equal(strings.TrimSpace(u.Stint("exec", running, "--", "printenv", "SLURM_CLUSTER_NAME")), "second")
	u.Stint("cancel", running)
	u.Fails(job.ExitCancelled, "wait", running)

	held := u.submit("--hold", "--", "true")
	sweep := u.submit("--hold", "--sweep", "n=0,1,2", "--", "echo", "{{n}}")
	numbers := []string{u.Get(held).BackendID, u.Get(sweep).BackendID}
	onSecond(append([]string{"scancel"}, numbers...)...)
	u.Await("the accounting", func() bool {
		return strings.Count(onSecond("sacct", "-nX", "-j", strings.Join(numbers, ",")), "CANCELLED") == 2
	})
	u.testbed("forget", dir)
	u.Await("the controller", func() bool { return u.Exec("squeue", "-M", "second").Code == 0 })
	for _, id := range []string{held, sweep + ".1"} {
		u.Contains(u.Fails(job.ExitCancelled, "wait", id), "cancelled in Slurm")
	}
}

// withProfile gives the ssh user a home of their own, with this login profile.
func withProfile(t *testing.T, profile string) *user {
	home := sharedFolder(t)
	harness.Check(t, os.WriteFile(filepath.Join(home, ".bash_profile"), []byte(profile), 0o644))
	settings := sshSettings()
	wrapper := `exec ssh "${@:1:$#-1}" "export HOME=$0; ${@: -1}"`
	settings["ssh"] = slices.Concat([]string{"bash", "-c", wrapper, home}, settings["ssh"].([]string)[1:])
	return newUser(t, settings)
}

func TestSiteProfilesThatReplaceTheShell(t *testing.T) {
	needSite(t)
	for _, last := range []string{"exec zsh -l", "exec tcsh", "zsh", "sleep 30 &"} {
		t.Run(last, func(t *testing.T) {
			t.Parallel()
			u := withProfile(t, "echo Welcome; umask 027; ulimit -Sn 777; export MINE=kept\n"+last+"\n")
			out := u.Stint("run", "--no-workdir", "--setup", "module load greeter", "--", "sh", "-c", `echo $MINE $GREETING $(umask) $(ulimit -n) $SLURM_NODELIST`)
			u.Contains(out, "kept hello from a module 0027 777 n")
		})
	}
}

func TestProfilesThatCannotWorkAreNamed(t *testing.T) {
	t.Parallel()
	u := withProfile(t, "echo 'open terminal failed' >&2; exit 1\n")
	u.Contains(u.refused("--", "true"), "your login profile on login ended its shell: open terminal failed", "[ -t 0 ]")

	// On the login node itself nothing runs the profile before the job does.
	u = direct(t)
	u.Shell(`echo exit >"$HOME/.bash_profile"`)
	u.Contains(u.Stint("run", "--no-workdir", "--", "echo", "ran"), "ran")

	u = withProfile(t, "read -r answer\n")
	listing := u.Background("ls")
	listing.AwaitOutput("waiting for your login profile on login")
}

func TestStorageThatRunsNoPrograms(t *testing.T) {
	t.Parallel()
	for _, settings := range []map[string]any{{}, sshSettings()} {
		dir := sharedFolder(t)
		settings["storage"] = filepath.Join(dir, "stint")
		u := newUser(t, settings)
		u.Must("mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", dir)
		u.Cleanup(func() { u.Must("umount", "--lazy", dir) })
		u.Contains(u.refused("--", "true"), "mounted with noexec")
		u.Try("doctor").Exits(1).Prints("mounted with noexec")
	}
}

// Releases differ in how squeue prints an exit code.
func TestAgentThatCannotStartOnTheNode(t *testing.T) {
	t.Parallel()
	u := direct(t)
	id := u.submit("--hold", "--", "true")
	u.Shell(`chmod -x "$1"/agents/*`, u.storage)
	u.Stint("release", id)
	u.Contains(u.Try("wait", id).Stderr, "exit code 126", "noexec")
}
