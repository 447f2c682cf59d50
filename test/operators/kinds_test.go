//go:build e2e

package operators_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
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
	u.Helper()
	u.Equal(u.Read(dir, "sum.txt"), "3")
}

func TestKindsRunAWorkload(t *testing.T) {
	args := []string{"a b", "", "$(HOME)", "$HOME", "*", "x,y", "{'k':1}", "--name", "two\nlines"}
	shown, _ := json.Marshal(args)
	eachWorkload(t, func(u *user, w workload) {
		u.Try(w.run("", args...)...).Exits(0).Prints("sum=3", "arguments="+string(shown))
		u.wantSum("stint-out/sum")
		u.ns.Kubectl(u, "wait", "--timeout=3m", "--for=jsonpath="+w.ended, w.resource+"/sum")
		if jobs := u.List(); len(jobs) != 1 || jobs[0].Kind != w.kind || jobs[0].State != job.Succeeded || jobs[0].Foreign {
			u.Errorf("ls shows %+v", jobs)
		}
		u.Contains(u.Stint("logs", "sum"), "rank=0 ")
		u.Stint("rm", "sum")
		u.ns.AwaitCount(u, 0, "pods,services,secrets,configmaps,"+w.resource, "-l", "stintml.github.io/submission")
	})
}

func TestKindsRunAFailingWorkload(t *testing.T) {
	eachWorkload(t, func(u *user, w workload) {
		u.Try(w.run("-e FAIL=42 --grace 2s")...).Exits(42).Prints("the last rank gives up")
		// The pods end too, and what they said stays.
		u.ns.AwaitNoRunningPod(u)
		u.Try("wait", "sum").Exits(42)
		u.Contains(u.Stint("logs", "sum"), "the last rank gives up")
		u.Contains(u.Stint("why", "sum"), "42")
	})
}

const sleeper = `echo "up $STINT_RANK"; sleep 3600`

// sleep starts a job whose rank 0, at least, says that it is up and stays so.
func (u *user) sleep(kind, flags string) {
	u.Helper()
	image := "busybox"
	switch kind {
	case "mpijob", "etjob":
		image = "openmpi"
		flags = flags + " --framework mpi"
	case "hyperpod":
		image = "hyperpod"
	}
	u.Stint(words("run -d --no-results --no-workdir --grace 1s --id nap --kind "+kind+" "+flags, "--image", cluster.Image(image), "--", "sh", "-c", sleeper)...)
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
				u.AwaitState("nap", job.Held)
				u.ns.AwaitCount(u, 0, "pods")
				u.Stint("release", "nap")
			}
			u.AwaitLog("nap", "up ", 2)
			if got := u.Get("nap"); got.State != job.Running || len(got.Replicas) != 2 {
				t.Errorf("get shows %+v", got)
			}
			if rank := u.Must("stint", "exec", "nap", "--replica", "1", "--", "sh", "-c", "echo $STINT_RANK"); rank != "1" {
				t.Errorf("exec reached rank %q", rank)
			}
			u.Stint("cancel", "nap")
			u.Try("wait", "nap").Exits(job.ExitCancelled)
			u.ns.AwaitNoRunningPod(u)
			u.Contains(u.Stint("logs", "nap"), "up 0")
		})
	}
}

func TestElasticKindsGrowAndShrink(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	for _, kind := range words("pytorchjob volcano") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			u.Stint("run", "-d", "--no-results", "--id", "train", "--kind", kind, "--framework", "pytorch", "--nodes", "2:3", "--image", cluster.Image("pytorch"), "--", "torch_steps.py")
			u.AwaitLog("train", "size=2", 1)
			u.Stint("scale", "train", "3")
			u.AwaitLog("train", "size=3", 1)
			before := strings.Count(u.Stint("logs", "train"), "size=2")
			u.Stint("scale", "train", "-1")
			u.AwaitLog("train", "size=2", before+1)
			u.ns.AwaitCount(u, 2, "pods")
			u.Try("scale", "train", "4").Exits(1).Prints("3")
			u.Stint("exec", "train", "--", "touch", "enough")
			u.Try("wait", "train").Exits(0)
		})
	}
	for _, kind := range words("etjob mpijob") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			// Elastic Horovod needs a build with Gloo, so the command only shows the hosts that it would be given.
			u.Stint("run", "-d", "--no-results", "--id", "train", "--kind", kind, "--framework", "horovod", "--nodes", "2:3", "--grace", "1s",
				"--image", cluster.Image("openmpi"), "--setup", `export PATH="$PWD/bin:$PATH"`, "--", "mpi_sum.py")
			u.AwaitLog("train", "hosts=2", 1)
			u.retry("scale", "train", "3")
			u.AwaitLog("train", "hosts=3", 1)
			u.retry("scale", "train", "2")
			u.AwaitLog("train", "hosts=2", 2)
			u.ns.AwaitCount(u, 2, "pods")
			if kind == "etjob" {
				u.ns.AwaitCount(u, 2, "scaleouts,scaleins")
			}
		})
	}
}

var gpuUsers = make(chan struct{}, 2)

func TestKueueAdmitsAndPreemptsAnOperatorsJob(t *testing.T) {
	t.Parallel()
	for _, kind := range words("pytorchjob mpijob tfjob trainjob") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			if kind != "pytorchjob" {
				harness.Slow(t)
			}
			u := forKind(t, kind)
			// The node's GPUs are few, and shared with other tests.
			gpuUsers <- struct{}{}
			defer func() { <-gpuUsers }()
			u.ns.Queue(t, "team", 2)
			first := u.Must("stint", "run", "-d", "--no-results", "--no-workdir", "--queue", "team", "--gpus", "1", "--grace", "1s", "--image", cluster.Image("busybox"), "--", "sleep", "3600")
			u.AwaitState(first, job.Running)
			u.sleep(kind, "--nodes 2 --gpus 1 --queue team")
			u.Says("why nap", "quota")
			u.AwaitState("nap", job.Queued)
			u.Stint("cancel", first)
			u.AwaitLog("nap", "up ", 2)
			if testing.Short() {
				return
			}
			u.Stint("run", "--no-workdir", "--queue", "team", "--priority", "10", "--gpus", "1", "--image", cluster.Image("busybox"), "--", "true")
			u.retry("exec", "nap", "--replica", "1", "--", "true") // it runs again after its preemption
		})
	}
}

func TestTrainJobRunsInASharedRuntime(t *testing.T) {
	t.Parallel()
	u := forKind(t, "trainjob")
	u.ns.Apply(t, sharedRuntime)
	u.Try(workloads[3].run("--set kubernetes.trainJob.runtime=shared --set kubernetes.trainJob.namespaced=true")...).Exits(0).Prints("sum=3")
	u.wantSum("stint-out/sum")
	u.Try(words("run --no-workdir --kind trainjob --set kubernetes.trainJob.runtime=shared --set kubernetes.trainJob.namespaced=true --image",
		cluster.Image("busybox"), "--", "sh", "-c", "echo it broke; exit 42")...).Exits(42).Prints("it broke")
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
	harness.Slow(t)
	for kind, pod := range map[string]string{
		"volcano": "volcano.sh/task-spec=worker", "trainjob": "batch.kubernetes.io/job-completion-index=1",
		"pytorchjob": "training.kubeflow.org/replica-type=worker", "mpijob": "training.kubeflow.org/job-role=worker",
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			u.sleep(kind, "--nodes 2")
			u.AwaitLog("nap", "up ", 2)
			u.ns.Kubectl(t, "delete", "pod", "--wait=false", "-l", pod)
			mayEnd := kind == "pytorchjob" || kind == "mpijob"
			u.Eventually(func() error {
				got := u.Get("nap")
				if restarted := got.Attempt > 1 && got.State == job.Running; !restarted && (!mayEnd || got.State != job.Failed) {
					return fmt.Errorf("attempt %d is %s: %s", got.Attempt, got.State, got.Message)
				}
				if got.State == job.Failed {
					u.ns.AwaitNoRunningPod(u)
				}
				return nil
			})
		})
	}
}

func TestRestrictedUserRunsAnMPIJob(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	u := userIn(t, cluster.Restricted(t))
	u.Try(workloads[1].run("")...).Exits(0).Prints("sum=3")
	u.wantSum("stint-out/sum")
	u.Stint("rm", "sum")
}

func TestKubeflowReplacesALostWorkerOfAJobWithRetries(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	for _, kind := range words("pytorchjob tfjob") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := forKind(t, kind)
			// The worker is lost twice, and then its command ends the job with a signal's code.
			const script = `echo "up in $STINT_ATTEMPT"; test $STINT_RANK = 0 -o $STINT_ATTEMPT -lt 3 || exit 139; sleep 3600`
			u.Stint(words("run -d --no-results --no-workdir --grace 1s --id nap --retries 1 --role main=1 --role worker=1 --kind "+kind, "--image", cluster.Image("busybox"), "--", "sh", "-c", script)...)
			u.AwaitLog("nap", "up in 1", 2)
			shutDown := func() { _, _ = u.ns.Try("", "exec", "nap-worker-0", "--", "kill", "-TERM", "1") } // it may end before it answers
			shutDown()
			u.AwaitLog("nap", "up in 2", 2)
			if kind == "tfjob" {
				shutDown() // its operator fails the job as soon as a pod is being deleted
			} else {
				u.ns.Kubectl(t, "delete", "pod", "--wait=false", "nap-worker-0")
			}
			u.Try("wait", "nap").Exits(139)
			u.ns.AwaitNoRunningPod(u)
			u.Contains(u.Stint("logs", "nap", "--rank", "1"), "up in 4")
		})
	}
}
