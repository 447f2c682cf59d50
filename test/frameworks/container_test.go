//go:build e2e

package frameworks

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

// rootFS returns a folder that holds busybox, and a program at /app/own.
func (p *project) rootFS() string {
	p.Helper()
	dir := p.TempDir()
	p.exec("sh", "-ec", `cd "$0"; mkdir -p bin app tmp etc proc sys dev; cp /bin/busybox bin/
for name in $(bin/busybox --list); do [ -e "bin/$name" ] || ln -s busybox "bin/$name"; done
printf '#!/bin/sh\necho "own command in $PWD with $*"\n' > app/own; chmod +x app/own`, dir).exits(0)
	return dir
}

// image imports a folder into Podman, with settings as in a Dockerfile.
func (p *project) image(dir string, settings ...string) string {
	p.Helper()
	// Debian's other runtime, crun, does not support machines with both versions of cgroups.
	p.env = append(p.env, "CONTAINERS_CONF="+p.write("containers.conf", "[engine]\nruntime = \"runc\"\n"))
	name := "localhost/stint-test-" + strings.ToLower(rand.Text())
	argv := []string{"sh", "-c", `tar -C "$0" -c . | podman import --quiet "$@"`, dir, "--change", "ENV=PATH=/bin"}
	for _, setting := range settings {
		argv = append(argv, "--change", setting)
	}
	p.exec(append(argv, "-", name)...).exits(0)
	p.Cleanup(func() { p.exec("podman", "rmi", "--force", name) })
	return name
}

func (p *project) containers(image string) string {
	p.Helper()
	return p.exec("podman", "ps", "--all", "--quiet", "--filter", "ancestor="+image).exits(0).stdout
}

func (p *project) awaitNoContainer(image string) {
	p.Helper()
	p.eventually("the container go", func() bool { return p.containers(image) == "" })
}

func TestContainerHasTheJobsFilesAndVariablesOnly(t *testing.T) {
	p := newProject(t)
	image := p.image(p.rootFS(), "ENV=FROM_IMAGE=kept")
	secret := rand.Text()
	input := filepath.Join(t.TempDir(), "odd,name")
	if err := os.WriteFile(input, []byte("linked\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	p.env = append(p.env, "TOKEN="+secret, "FROM_HOST=leaked")
	p.write("run.sh", `echo "$FROM_IMAGE [$FROM_HOST] ${#TOKEN} $LINES $BY_SETUP $(cat /installed input) $1"
[ "$(df -k /dev/shm | awk 'END { print $2 }')" -gt 1000000 ] && echo "roomy shm"
echo saved > "$STINT_CHECKPOINT_DIR/state"; echo result > out.txt; exit 42`)
	p.run("--image", image, "--secret", "TOKEN", "-e", "LINES=a\nb", "--input", input+":input",
		"--setup", "echo installed > /installed; export BY_SETUP=exported", "--", "run.sh", "$HOME").
		exits(42).prints("kept [] 26 a\nb exported installed\nlinked $HOME", "roomy shm")
	if got := p.result("out.txt"); got != "result\n" {
		t.Errorf("out.txt holds %q", got)
	}
	p.stint("pull", jobID, "--checkpoint", "--to", "saved").exits(0)
	p.exec("cat", "saved/state").prints("saved")
	p.keptNowhere(secret)
	p.stint("run", "--image", image, "--", "python3").exits(127).prints("python3: command not found")
	p.awaitNoContainer(image)
}

func TestContainerCannotChangeIgnoredData(t *testing.T) {
	p := newProject(t)
	image := p.image(p.rootFS())
	p.write(".gitignore", "data/*.*\n")
	p.exec("sh", "-ec", "mkdir data; echo original > data/train.txt; touch data/README").exits(0)
	p.run("--image", image, "--", "sh", "-c", "echo changed >> data/train.txt").exits(0)
	if got := p.result("data/train.txt"); got != "original\nchanged\n" {
		t.Errorf("the result holds %q", got)
	}
	p.exec("truncate", "-s", "1T", "data/large.bin").exits(0)
	p.stint("run", "--image", image, "--", "sh", "-ec", "test -s data/large.bin; cat data/train.txt; echo changed > data/train.txt").
		exits(1).prints("original", "may only read", "--input data")
	p.exec("cat", "data/train.txt").prints("original").omits("changed")
}

func TestTensorBoardIsTheImagesOwn(t *testing.T) {
	p := newProject(t)
	dir := p.rootFS()
	const standIn = "#!/bin/sh\nexec httpd -f -h /app -p \"${2#--host=}:${3#--port=}\"\n"
	if err := os.WriteFile(filepath.Join(dir, "bin", "tensorboard"), []byte(standIn), 0o755); err != nil {
		t.Fatal(err)
	}
	p.run("-d", "--image", p.image(dir), "--tensorboard", "--", "sleep", "600").exits(0)
	var status job.Status
	p.eventually("its port", func() bool {
		status = p.status()
		return len(status.Warnings) > 0 || len(status.Replicas) > 0 && status.Replicas[0].Ports[plan.TensorBoardPort] != 0
	})
	if len(status.Warnings) > 0 {
		t.Fatal(status.Warnings)
	}
	p.exec("busybox", "wget", "-q", "-Y", "off", "-O-", "http://127.0.0.1:"+strconv.Itoa(status.Replicas[0].Ports[plan.TensorBoardPort])+"/own").prints("own command")
	p.stint("cancel", jobID).exits(0)
	p.stint("wait", jobID).exits(130)
}

func TestImageRunsItsOwnCommand(t *testing.T) {
	p := newProject(t)
	dir := p.rootFS()
	p.run("--image", p.image(dir, `ENTRYPOINT=["./own"]`, `CMD=["a;b"]`, "WORKDIR=/app")).exits(0).prints("own command in /app with a;b")
	if out := p.stint("run", "--image", p.image(dir)).prints("has no command of its own"); out.code == 0 {
		t.Error("an image with no command succeeded")
	}
}

func TestContainerIsStoppedGracefully(t *testing.T) {
	p := newProject(t)
	image := p.image(p.rootFS())
	secret := rand.Text()
	p.env = append(p.env, "TOKEN="+secret)
	p.run("-d", "--image", image, "--secret", "TOKEN", "--grace", "2m", "--", "sh", "-c", `trap 'sleep 1; echo saved; exit' TERM; echo ready; sleep 600 & wait`).exits(0)
	p.awaitLog("ready", 1)
	id := strings.TrimSpace(p.exec("podman", "ps", "--quiet", "--filter", "ancestor="+image).stdout)
	p.exec("podman", "inspect", id).exits(0).omits(secret)
	p.stint("exec", jobID, "--", "sh", "-c", `/app/own "${#TOKEN}"`).exits(0).prints("own command", "with 26")
	p.stint("cancel", jobID).exits(0)
	p.stint("wait", jobID).exits(130)
	p.stint("logs", jobID).prints("saved")
	p.awaitNoContainer(image)
}

func TestContainerHasItsSetupsLimitsAndNamesWhatIsLeftRunning(t *testing.T) {
	p := newProject(t)
	image := p.image(p.rootFS())
	p.run("--image", image, "--setup", "ulimit -n 321", "--", "sh", "-c", `echo "files: $(ulimit -n)"; sleep 600 &`).
		exits(0).prints("files: 321", "were stopped (sleep)")
	p.stint("run", "--image", image, "--", "true").exits(0).omits("still running")
}

func TestContainerThatIgnoresSIGTERMIsRemoved(t *testing.T) {
	p := newProject(t)
	image := p.image(p.rootFS())
	p.run("-d", "--image", image, "--grace", "1s", "--", "sh", "-c", `trap '' TERM; echo ready; sleep 600`).exits(0)
	p.awaitLog("ready", 1)
	p.stint("cancel", jobID).exits(0)
	p.stint("wait", jobID).exits(130)
	p.awaitNoContainer(image)
}

// At the end of the grace period, the engine can be killed just after the command has ended.
func TestContainerIsRemovedThoughItsEngineIsKilledLast(t *testing.T) {
	p := newProject(t)
	image := p.image(p.rootFS())
	p.tool("podman", `#!/bin/sh
[ "$1" = run ] || exec /usr/bin/podman "$@"
for arg; do shift; [ "$arg" = --rm ] || set -- "$@" "$arg"; done
/usr/bin/podman "$@"; kill -KILL $$`)
	p.run("--image", image, "--", "echo", "ended").exits(137).prints("ended")
	if left := p.containers(image); left != "" {
		t.Errorf("the job has ended, and left %s", left)
	}
}

func TestContainerDoesNotOutliveItsEngine(t *testing.T) {
	p := slowProject(t)
	image := p.image(p.rootFS())
	pidFile := filepath.Join(t.TempDir(), "pid")
	p.tool("podman", "#!/bin/sh\n[ \"$1\" != run ] || echo $$ > "+pidFile+"\nexec /usr/bin/podman \"$@\"")
	p.run("-d", "--image", image, "--", "sh", "-c", "echo ready; sleep 600").exits(0)
	p.awaitLog("ready", 1)
	text, _ := os.ReadFile(pidFile)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err == nil {
		err = syscall.Kill(pid, syscall.SIGKILL)
	}
	if err != nil {
		t.Fatal(err)
	}
	p.stint("wait", jobID).exits(137)
	p.awaitNoContainer(image)
}

// pythonImage holds the C library, and takes the rest from a conda prefix that the job has as an input.
func (p *project) pythonImage(prefix string) []string {
	p.Helper()
	dir := p.rootFS()
	p.exec("sh", "-ec", `cp -L --parents /lib*/ld-linux* /lib/*-linux-gnu/lib[cm].so.6 /lib/*-linux-gnu/lib[dr][lt].so.? \
  /lib/*-linux-gnu/libpthread.so.0 /lib/*-linux-gnu/libutil.so.1 /lib/*-linux-gnu/libresolv.so.2 "$0"
echo root:x:0:0::/tmp:/bin/sh > "$0/etc/passwd"`, dir).exits(0)
	return []string{"--image", p.image(dir), "--input", conda(prefix) + ":env", "--conda", conda(prefix)}
}

func TestFrameworksRunAcrossContainers(t *testing.T) {
	t.Parallel()
	t.Run("starter", func(t *testing.T) {
		p := slowProject(t)
		p.runTemplate("container", p.pythonImage("openmpi")...).exits(0).prints("weight=3.00")
	})
	t.Run("mpi", func(t *testing.T) {
		p := slowProject(t)
		p.runTemplate("mpi", p.pythonImage("openmpi")...).exits(0).prints("pi=3.141593 processes=4")
	})
	t.Run("pytorch", func(t *testing.T) {
		p := slowProject(t)
		p.run(append(p.pythonImage("pytorch"), "--framework", "pytorch", "--nodes", "2", "--", p.fixture("starved.py"), "42")...).exits(42)
		p.blames("worker-1", 42)
	})
}

// Apptainer is for Slurm's nodes, so the test gives the agent the plan that a Slurm job would have.
func TestApptainer(t *testing.T) {
	p := slowProject(t)
	p.onPath(filepath.Join(conda("apptainer"), "bin"))
	text, err := (&plan.Plan{
		Spec: job.Spec{
			ID: jobID, Image: p.rootFS(), Setup: []string{"export BY_SETUP=exported"}, Env: map[string]string{"TEXT": "$(a),b"},
			Command: job.Script(`/app/own "$TEXT" "$BY_SETUP" "[$FROM_HOST]" > "$STINT_CHECKPOINT_DIR/said"; touch made; exit 42`),
		},
		Site: plan.Site{Root: p.home, Container: "apptainer"},
	}).Encode()
	if err != nil {
		t.Fatal(err)
	}
	p.env = append(p.env, "FROM_HOST=leaked")
	// Clusters run it as an ordinary user.
	p.env = append(p.env, "HOME="+p.dir)
	p.exec("cp", filepath.Join(testbin.Dir(t), "stint-agent"), p.dir).exits(0)
	p.exec("chown", "-R", "nobody", filepath.Dir(p.dir)).exits(0)
	out := p.exec("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "./stint-agent", "run", "--plan", p.write("plan.json", string(text)))
	replica := filepath.Join(p.home, jobdir.Replica(jobID, 1, "main-0"))
	out.stdout += p.exec("cat", filepath.Join(replica, jobdir.LogFile)).stdout
	out.exits(42)
	workDir := filepath.Join(p.home, jobdir.Job(jobID), jobdir.WorkDir, "main-0", jobdir.WorkDirFor(""))
	p.exec("cat", filepath.Join(p.home, jobdir.Checkpoints(jobID), "said"), filepath.Join(workDir, "made")).
		exits(0).prints("own command in " + workDir + " with $(a),b exported []")
}
