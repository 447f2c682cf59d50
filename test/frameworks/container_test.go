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
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

// rootFS returns a folder that holds busybox, and a program at /app/own.
func (p *project) rootFS() string {
	p.Helper()
	dir := p.TempDir()
	p.Exec("sh", "-ec", `cd "$0"; mkdir -p bin app tmp etc proc sys dev; cp /bin/busybox bin/
for name in $(bin/busybox --list); do [ -e "bin/$name" ] || ln -s busybox "bin/$name"; done
printf '#!/bin/sh\necho "own command in $PWD with $*"\n' > app/own; chmod +x app/own`, dir).Exits(0)
	return dir
}

// image imports a folder into Podman, with settings as in a Dockerfile.
func (p *project) image(dir string, settings ...string) string {
	p.Helper()
	// Debian's other runtime, crun, does not support machines with both versions of cgroups.
	p.Export("CONTAINERS_CONF=" + p.Write("containers.conf", "[engine]\nruntime = \"runc\"\n"))
	name := "localhost/stint-test-" + strings.ToLower(rand.Text())
	argv := []string{"-c", `tar -C "$0" -c . | podman import --quiet "$@"`, dir, "--change", "ENV=PATH=/bin"}
	for _, setting := range settings {
		argv = append(argv, "--change", setting)
	}
	p.Exec("sh", append(argv, "-", name)...).Exits(0)
	p.Cleanup(func() { p.Exec("podman", "rmi", "--force", name) })
	return name
}

func (p *project) containers(image string) string {
	p.Helper()
	return p.Exec("podman", "ps", "--all", "--quiet", "--filter", "ancestor="+image).Exits(0).Stdout
}

func (p *project) awaitNoContainer(image string) {
	p.Helper()
	p.Await("the container to go", func() bool { return p.containers(image) == "" })
}

func TestContainerHasTheJobsFilesAndVariablesOnly(t *testing.T) {
	p := newProject(t)
	image := p.image(p.rootFS(), "ENV=FROM_IMAGE=kept")
	secret := rand.Text()
	input := p.Write(filepath.Join(t.TempDir(), "odd,name"), "linked\n")
	p.Export("TOKEN="+secret, "FROM_HOST=leaked")
	p.Write("run.sh", `echo "$FROM_IMAGE [$FROM_HOST] ${#TOKEN} $LINES $BY_SETUP $(cat /installed input) $1"
[ "$(df -k /dev/shm | awk 'END { print $2 }')" -gt 1000000 ] && echo "roomy shm"
echo saved > "$STINT_CHECKPOINT_DIR/state"; echo result > out.txt; exit 42`)
	p.run("--image", image, "--secret", "TOKEN", "-e", "LINES=a\nb", "--input", input+":input",
		"--setup", "echo installed > /installed; export BY_SETUP=exported", "--", "run.sh", "$HOME").
		Exits(42).Prints("kept [] 26 a\nb exported installed\nlinked $HOME", "roomy shm")
	if got := p.result("out.txt"); got != "result\n" {
		t.Errorf("out.txt holds %q", got)
	}
	p.Stint("pull", jobID, "--checkpoint", "--to", "saved")
	p.Exec("cat", "saved/state").Prints("saved")
	p.WantNotStored(secret)
	p.Try("run", "--image", image, "--", "python3").Exits(127).Prints("python3: command not found")
	p.awaitNoContainer(image)
}

func TestTensorBoardIsTheImagesOwn(t *testing.T) {
	p := newProject(t)
	dir := p.rootFS()
	const standIn = "#!/bin/sh\nexec httpd -f -h /app -p \"${2#--host=}:${3#--port=}\"\n"
	if err := os.WriteFile(filepath.Join(dir, "bin", "tensorboard"), []byte(standIn), 0o755); err != nil {
		t.Fatal(err)
	}
	p.run("-d", "--image", p.image(dir), "--tensorboard", "--", "sleep", "600").Exits(0)
	var status job.Status
	p.Await("its port", func() bool {
		status = p.Get(jobID)
		return len(status.Warnings) > 0 || len(status.Replicas) > 0 && status.Replicas[0].Ports[plan.TensorBoardPort] != 0
	})
	if len(status.Warnings) > 0 {
		t.Fatal(status.Warnings)
	}
	p.Exec("busybox", "wget", "-q", "-Y", "off", "-O-", "http://127.0.0.1:"+strconv.Itoa(status.Replicas[0].Ports[plan.TensorBoardPort])+"/own").Prints("own command")
	p.Stint("cancel", jobID)
	p.Try("wait", jobID).Exits(130)
}

// At the end of the grace period, the engine can be killed just after the command has ended.
func TestContainerIsRemovedThoughItsEngineIsKilledLast(t *testing.T) {
	p := newProject(t)
	image := p.image(p.rootFS())
	p.Program("podman", `[ "$1" = run ] || exec /usr/bin/podman "$@"
for arg; do shift; [ "$arg" = --rm ] || set -- "$@" "$arg"; done
/usr/bin/podman "$@"; kill -KILL $$`)
	p.run("--image", image, "--", "echo", "ended").Exits(137).Prints("ended")
	if left := p.containers(image); left != "" {
		t.Errorf("the job has ended, and left %s", left)
	}
}

func TestContainerDoesNotOutliveItsEngine(t *testing.T) {
	p := slowProject(t)
	image := p.image(p.rootFS())
	pidFile := filepath.Join(t.TempDir(), "pid")
	p.Program("podman", "[ \"$1\" != run ] || echo $$ > "+pidFile+"\nexec /usr/bin/podman \"$@\"")
	p.run("-d", "--image", image, "--", "sh", "-c", "echo ready; sleep 600").Exits(0)
	p.AwaitLog(jobID, "ready", 1)
	text, _ := os.ReadFile(pidFile)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err == nil {
		err = syscall.Kill(pid, syscall.SIGKILL)
	}
	if err != nil {
		t.Fatal(err)
	}
	p.Try("wait", jobID).Exits(137)
	p.awaitNoContainer(image)
}

// pythonImage holds the C library, and takes the rest from a conda prefix that the job has as an input.
func (p *project) pythonImage(prefix string) []string {
	p.Helper()
	dir := p.rootFS()
	p.Exec("sh", "-ec", `cp -L --parents /lib*/ld-linux* /lib/*-linux-gnu/lib[cm].so.6 /lib/*-linux-gnu/lib[dr][lt].so.? \
  /lib/*-linux-gnu/libpthread.so.0 /lib/*-linux-gnu/libutil.so.1 /lib/*-linux-gnu/libresolv.so.2 "$0"
echo root:x:0:0::/tmp:/bin/sh > "$0/etc/passwd"`, dir).Exits(0)
	return []string{"--image", p.image(dir), "--input", harness.Conda(prefix) + ":env", "--conda", harness.Conda(prefix)}
}

func TestFrameworksRunAcrossContainers(t *testing.T) {
	t.Parallel()
	t.Run("starter", func(t *testing.T) {
		p := slowProject(t)
		p.runTemplate("container", p.pythonImage("openmpi")...).Exits(0).Prints("weight=3.00")
		p.Try("get", jobID).Prints("/openmpi/bin/python", "numpy ")
	})
	t.Run("mpi", func(t *testing.T) {
		p := slowProject(t)
		p.runTemplate("mpi", p.pythonImage("openmpi")...).Exits(0).Prints("pi=3.141593 processes=4")
	})
	t.Run("pytorch", func(t *testing.T) {
		p := slowProject(t)
		p.run(append(p.pythonImage("pytorch"), "--framework", "pytorch", "--nodes", "2", "--", p.fixture("starved.py"), "42")...).Exits(42)
		p.blames("worker-1", 42)
	})
}

// Apptainer is for Slurm's nodes, so the test gives the agent the plan that a Slurm job would have.
func TestApptainer(t *testing.T) {
	p := slowProject(t)
	p.OnPath(filepath.Join(harness.Conda("apptainer"), "bin"))
	text, err := (&plan.Plan{
		Spec: job.Spec{
			ID: jobID, Image: p.rootFS(), Setup: []string{"export BY_SETUP=exported"}, Env: map[string]string{"TEXT": "$(a),b"},
			Command: job.Script(`/app/own "$TEXT" "$BY_SETUP" "[$FROM_HOST]" > "$STINT_CHECKPOINT_DIR/said"; touch made; exit 42`),
		},
		Site: plan.Site{Root: p.StintHome, Container: "apptainer"},
	}).Encode()
	if err != nil {
		t.Fatal(err)
	}
	p.Export("FROM_HOST=leaked")
	// Clusters run it as an ordinary user.
	p.Export("HOME=" + p.Project)
	p.Exec("cp", filepath.Join(testbin.Dir(t), "stint-agent"), p.Project).Exits(0)
	p.Exec("chown", "-R", "nobody", filepath.Dir(p.Project)).Exits(0)
	out := p.Exec("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "./stint-agent", "run", "--plan", p.Write("plan.json", string(text)))
	replica := filepath.Join(p.StintHome, jobdir.Replica(jobID, 1, "main-0"))
	out.Stdout += p.Exec("cat", filepath.Join(replica, jobdir.LogFile)).Stdout
	out.Exits(42)
	workDir := filepath.Join(p.StintHome, jobdir.Job(jobID), jobdir.WorkDir, "main-0", jobdir.WorkDirFor(""))
	p.Exec("cat", filepath.Join(p.StintHome, jobdir.Checkpoints(jobID), "said"), filepath.Join(workDir, "made")).
		Exits(0).Prints("own command in " + workDir + " with $(a),b exported []")
}

func TestDownloadsLastFromOneContainerToTheNext(t *testing.T) {
	p := newProject(t)
	dir := p.rootFS()
	p.Write(filepath.Join(dir, "home/.cache/torch/hub/baked"), "in the image\n")
	image := p.image(dir, "ENV=HOME=/home")
	const script = `cd ~/.cache; cat torch/hub/baked; mkdir -p huggingface/hub
ls huggingface/token huggingface/hub/model 2>/dev/null | tr '\n' ' '; echo found; touch huggingface/token huggingface/hub/model`
	p.Try("run", "--image", image, "--", "sh", "-c", script).Exits(0).Prints("in the image\nfound")
	p.Try("run", "--image", image, "--", "sh", "-c", script).Exits(0).Prints("in the image\nhuggingface/hub/model found")
}
