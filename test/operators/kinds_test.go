//go:build e2e

package operators_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/testbed/cluster"
)

// workload sums 1 and 2 over two nodes.
type workload struct {
	kind, resource, image, script, flags string
	// ended is a JSON path that is true when the operator itself says that the job succeeded.
	ended string
}

func condition(name string) string {
	return `{.status.conditions[?(@.type=="` + name + `")].status}=True`
}

var workloads = []workload{
	{"pytorchjob", "pytorchjobs", "pytorch", "torch_sum.py", "--framework pytorch --nodes 2", condition("Succeeded")},
	{"mpijob", "mpijobs", "openmpi", "mpi_sum.py", "--framework mpi --nodes 2", condition("Succeeded")},
	{"tfjob", "tfjobs", "tensorflow", "tensorflow_sum.py", "--framework tensorflow --nodes 2", condition("Succeeded")},
	{"trainjob", "trainjobs", "pytorch", "torch_sum.py", "--framework pytorch --nodes 2", condition("Complete")},
	{"spark", "sparkapplications", "spark", "spark_sum.py", "--cpus 0.05 -e FIRST=1", "{.status.applicationState.state}=COMPLETED"},
	{"volcano", "jobs.batch.volcano.sh", "pytorch", "torch_sum.py", "--framework pytorch --nodes 2", "{.status.state.phase}=Completed"},
	{"etjob", "trainingjobs", "openmpi", "mpi_sum.py", "--framework mpi --nodes 2", "{.status.phase}=Succeeded"},
	{"hyperpod", "hyperpodpytorchjobs", "hyperpod", "torch_sum.py", "--nodes 2", condition("Completed")},
}

func (w workload) run(flags string, args ...string) []string {
	return slices.Concat(words("run --id sum --kind "+w.kind+" "+w.flags+" "+flags), []string{"--image", cluster.Image(w.image), "--", w.script}, args)
}

func eachWorkload(t *testing.T, test func(*user, workload)) {
	t.Parallel()
	for _, w := range workloads {
		t.Run(w.kind, func(t *testing.T) {
			t.Parallel()
			test(forKind(t, w.kind), w)
		})
	}
}

func (u *user) wantSum(dir string) {
	u.t.Helper()
	if sum, err := os.ReadFile(filepath.Join(u.dir, dir, "sum.txt")); string(sum) != "3" {
		u.t.Errorf("the result is %q (%v), want 3", sum, err)
	}
}

func TestKindsRunAWorkload(t *testing.T) {
	args := []string{"a b", "", "$(HOME)", "$HOME", "*", "x,y", "{'k':1}", "--name", "two\nlines"}
	shown, _ := json.Marshal(args)
	eachWorkload(t, func(u *user, w workload) {
		u.exits(0, w.run("", args...), "sum=3", "arguments="+string(shown))
		u.wantSum("stint-out/sum")
		u.Kubectl(u.t, "wait", "--timeout=3m", "--for=jsonpath="+w.ended, w.resource+"/sum")
		if jobs := u.list(); len(jobs) != 1 || jobs[0].Kind != w.kind || jobs[0].State != job.Succeeded || jobs[0].Foreign {
			u.t.Errorf("ls shows %+v", jobs)
		}
		contains(u.t, u.stint("logs", "sum"), "rank=0 ")
		u.stint("rm", "sum")
		u.awaitCount(0, "pods,services,secrets,configmaps,"+w.resource, "-l", "stintml.github.io/submission")
	})
}

func TestKindsRunAFailingWorkload(t *testing.T) {
	eachWorkload(t, func(u *user, w workload) {
		u.exits(42, w.run("-e FAIL=42 --grace 2s"), "the last rank gives up")
		// The pods end too, and what they said stays.
		u.awaitCount(0, "pods", "--field-selector=status.phase=Running")
		u.exits(42, words("wait sum"))
		contains(u.t, u.stint("logs", "sum"), "the last rank gives up")
		contains(u.t, u.stint("why", "sum"), "42")
	})
}

const sleeper = `echo "up $STINT_RANK"; sleep 3600`

// sleep starts a job whose rank 0, at least, says that it is up and stays so.
func (u *user) sleep(kind, flags string) {
	u.t.Helper()
	image := "busybox"
	switch kind {
	case "mpijob", "etjob":
		image = "openmpi"
		flags = flags + " --framework mpi"
	case "hyperpod":
		image = "hyperpod"
	}
	u.stint(words("run -d --no-results --no-workdir --grace 1s --id nap --kind "+kind+" "+flags, "--image", cluster.Image(image), "--", "sh", "-c", sleeper)...)
}

func TestVerbsWorkOnEachKind(t *testing.T) {
	t.Parallel()
	for _, kind := range words("pytorchjob mpijob tfjob trainjob volcano etjob hyperpod") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			if kind == "volcano" || kind == "etjob" {
				u.sleep(kind, "--nodes 2")
			} else {
				u.sleep(kind, "--nodes 2 --hold")
				u.awaitState("nap", job.Held)
				u.awaitCount(0, "pods")
				u.stint("release", "nap")
			}
			u.awaitLog("nap", "up ", 2)
			if got := u.get("nap"); got.State != job.Running || len(got.Replicas) != 2 {
				t.Errorf("get shows %+v", got)
			}
			if rank := u.stint("exec", "nap", "--replica", "1", "--", "sh", "-c", "echo $STINT_RANK"); rank != "1" {
				t.Errorf("exec reached rank %q", rank)
			}
			u.stint("cancel", "nap")
			u.exits(job.ExitCancelled, words("wait nap"))
			u.awaitCount(0, "pods", "--field-selector=status.phase=Running")
			contains(t, u.stint("logs", "nap"), "up 0")
		})
	}
}

func TestElasticKindsGrowAndShrink(t *testing.T) {
	t.Parallel()
	outsideCI(t)
	for _, kind := range words("pytorchjob volcano") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			u.stint("run", "-d", "--no-results", "--id", "train", "--kind", kind, "--framework", "pytorch", "--nodes", "2:3", "--image", cluster.Image("pytorch"), "--", "torch_steps.py")
			u.awaitLog("train", "size=2", 1)
			u.stint("scale", "train", "3")
			u.awaitLog("train", "size=3", 1)
			before := strings.Count(u.stint("logs", "train"), "size=2")
			u.stint("scale", "train", "-1")
			u.awaitLog("train", "size=2", before+1)
			u.awaitCount(2, "pods")
			u.exits(1, words("scale train 4"), "3")
			u.stint("exec", "train", "--", "touch", "enough")
			u.exits(0, words("wait train"))
		})
	}
	for _, kind := range words("etjob mpijob") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			// Elastic Horovod needs a build with Gloo, so the command only shows the hosts that it would be given.
			u.stint("run", "-d", "--no-results", "--id", "train", "--kind", kind, "--framework", "horovod", "--nodes", "2:3", "--grace", "1s",
				"--image", cluster.Image("openmpi"), "--setup", `export PATH="$PWD/bin:$PATH"`, "--", "mpi_sum.py")
			u.awaitLog("train", "hosts=2", 1)
			cluster.Eventually(t, func() error { return u.scale("train", "3") })
			u.awaitLog("train", "hosts=3", 1)
			cluster.Eventually(t, func() error { return u.scale("train", "2") })
			u.awaitLog("train", "hosts=2", 2)
			u.awaitCount(2, "pods")
			if kind == "etjob" {
				u.awaitCount(2, "scaleouts,scaleins")
			}
		})
	}
}

// scale fails while the operator has yet to notice that the job runs.
func (u *user) scale(id, size string) error {
	if got := u.try("scale", id, size); got.code != 0 {
		return fmt.Errorf("scale: %s", got)
	}
	return nil
}

var gpuUsers = make(chan struct{}, 2)

func TestKueueAdmitsAndPreemptsAnOperatorsJob(t *testing.T) {
	t.Parallel()
	for _, kind := range words("pytorchjob mpijob tfjob trainjob") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			if kind != "pytorchjob" {
				outsideCI(t)
			}
			u := forKind(t, kind)
			// The node's GPUs are few, and shared with other tests.
			gpuUsers <- struct{}{}
			defer func() { <-gpuUsers }()
			u.Queue(t, "team", 2)
			first := u.stint("run", "-d", "--no-results", "--no-workdir", "--queue", "team", "--gpus", "1", "--grace", "1s", "--image", cluster.Image("busybox"), "--", "sleep", "3600")
			u.awaitState(first, job.Running)
			u.sleep(kind, "--nodes 2 --gpus 1 --queue team")
			cluster.Eventually(t, func() error {
				if why := u.stint("why", "nap"); !strings.Contains(why, "quota") {
					return fmt.Errorf("why does not name the quota: %s", why)
				}
				return nil
			})
			u.awaitState("nap", job.Queued)
			u.stint("cancel", first)
			u.awaitLog("nap", "up ", 2)
			if testing.Short() {
				return
			}
			u.stint("run", "--no-workdir", "--queue", "team", "--priority", "10", "--gpus", "1", "--image", cluster.Image("busybox"), "--", "true")
			cluster.Eventually(t, func() error {
				if got := u.try("exec", "nap", "--replica", "1", "--", "true"); got.code != 0 {
					return fmt.Errorf("after its preemption the job does not run: %s", got)
				}
				return nil
			})
		})
	}
}

func TestPlainCommandGetsTheOperatorsVariables(t *testing.T) {
	t.Parallel()
	u := forKind(t, "pytorchjob")
	u.configure("kind: pytorchjob")
	u.exits(0, words("run --id env --no-workdir --nodes 2 --image", cluster.Image("busybox"), "--", "sh", "-c", "echo $RANK/$WORLD_SIZE at $MASTER_ADDR"),
		"0/2 at env-master-0", "1/2 at env-master-0")
}

func TestTrainJobRunsInASharedRuntime(t *testing.T) {
	t.Parallel()
	u := forKind(t, "trainjob")
	u.Apply(t, sharedRuntime)
	u.exits(0, workloads[3].run("--set kubernetes.trainJob.runtime=shared --set kubernetes.trainJob.namespaced=true"), "sum=3")
	u.wantSum("stint-out/sum")
	u.exits(42, words("run --no-workdir --kind trainjob --set kubernetes.trainJob.runtime=shared --set kubernetes.trainJob.namespaced=true --image",
		cluster.Image("busybox"), "--", "sh", "-c", "echo it broke; exit 42"), "it broke")
}

const sharedRuntime = `
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: shared}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
      - name: node
        template:
          metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
          spec: {template: {spec: {terminationGracePeriodSeconds: 1, containers: [{name: node, image: unused, args: [unused]}]}}}`

func TestDeletedPodRestartsTheJobOrEndsIt(t *testing.T) {
	t.Parallel()
	outsideCI(t)
	for kind, pod := range map[string]string{
		"volcano": "volcano.sh/task-spec=worker", "trainjob": "batch.kubernetes.io/job-completion-index=1",
		"pytorchjob": "training.kubeflow.org/replica-type=worker", "mpijob": "training.kubeflow.org/job-role=worker",
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			u.sleep(kind, "--nodes 2")
			u.awaitLog("nap", "up ", 2)
			u.Kubectl(t, "delete", "pod", "--wait=false", "-l", pod)
			mayEnd := kind == "pytorchjob" || kind == "mpijob"
			cluster.Eventually(t, func() error {
				got := u.get("nap")
				if restarted := got.Attempt > 1 && got.State == job.Running; !restarted && (!mayEnd || got.State != job.Failed) {
					return fmt.Errorf("attempt %d is %s: %s", got.Attempt, got.State, got.Message)
				}
				if got.State == job.Failed {
					u.awaitCount(0, "pods", "--field-selector=status.phase=Running")
				}
				return nil
			})
		})
	}
}

func TestRestrictedUserRunsAnMPIJob(t *testing.T) {
	t.Parallel()
	outsideCI(t)
	u := userIn(t, cluster.Restricted(t))
	u.exits(0, workloads[1].run(""), "sum=3")
	u.wantSum("stint-out/sum")
	u.stint("rm", "sum")
}

func TestKubeflowReplacesALostWorkerOfAJobWithRetries(t *testing.T) {
	t.Parallel()
	outsideCI(t)
	for _, kind := range words("pytorchjob tfjob") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			// The worker is lost twice, and then its command ends the job with a signal's code.
			const script = `echo "up in $STINT_ATTEMPT"; test $STINT_RANK = 0 -o $STINT_ATTEMPT -lt 3 || exit 139; sleep 3600`
			u.stint(words("run -d --no-results --no-workdir --grace 1s --id nap --retries 1 --role main=1 --role worker=1 --kind "+kind, "--image", cluster.Image("busybox"), "--", "sh", "-c", script)...)
			u.awaitLog("nap", "up in 1", 2)
			shutDown := func() { _, _ = u.Try("", "exec", "nap-worker-0", "--", "kill", "-TERM", "1") } // it may end before it answers
			shutDown()
			u.awaitLog("nap", "up in 2", 2)
			if kind == "tfjob" {
				shutDown() // its operator fails the job as soon as a pod is being deleted
			} else {
				u.Kubectl(t, "delete", "pod", "--wait=false", "nap-worker-0")
			}
			u.exits(139, words("wait nap"))
			u.awaitCount(0, "pods", "--field-selector=status.phase=Running")
			contains(t, u.stint("logs", "nap", "--rank", "1"), "up in 4")
		})
	}
}

func TestAJobThatTheOperatorFailsMidAttemptFreesItsNodes(t *testing.T) {
	t.Parallel()
	outsideCI(t)
	u := forKind(t, "pytorchjob")
	// The command sits out its grace, so the operator's word comes before rank 0's.
	u.stint(words("run -d --no-results --no-workdir --grace 15s --id nap --kind pytorchjob --nodes 2 --image", cluster.Image("busybox"), "--", "sh", "-c", "trap '' TERM; "+sleeper)...)
	u.awaitLog("nap", "up ", 2)
	u.Kubectl(t, "delete", "pod", "--wait=false", "nap-worker-0")
	u.awaitState("nap", job.Failed)
	u.awaitCount(0, "pods", "--field-selector=status.phase=Running")
}
