//go:build e2e

package operators_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

// handWritten holds a manifest of each kind as someone who uses kubectl would write it.
// CHIEF and OTHER stand for pod templates.
var handWritten = map[string]struct{ apiVersion, kind, container, spec string }{
	"job": {"batch/v1", "Job", "main", `{backoffLimit: 0, template: CHIEF}`},
	"pytorchjob": {"kubeflow.org/v1", "PyTorchJob", "pytorch", `{elasticPolicy: {minReplicas: 2, maxReplicas: 3}, pytorchReplicaSpecs: {
		Master: {replicas: 1, restartPolicy: Never, template: CHIEF}, Worker: {replicas: 1, restartPolicy: ExitCode, template: OTHER}}}`},
	"tfjob": {"kubeflow.org/v1", "TFJob", "tensorflow", `{tfReplicaSpecs: {
		Chief: {restartPolicy: Never, template: CHIEF}, PS: {restartPolicy: Never, template: OTHER}}}`},
	"mpijob": {"kubeflow.org/v2beta1", "MPIJob", "mpi", `{runPolicy: {backoffLimit: 0}, mpiReplicaSpecs: {
		Launcher: {restartPolicy: Never, template: CHIEF}, Worker: {replicas: 1, template: OTHER}}}`},
	"trainjob": {"trainer.kubeflow.org/v1alpha1", "TrainJob", "node", `{runtimeRef: {kind: TrainingRuntime, name: shared}, trainer: {image: IMAGE, command: [sh, -c], args: [SCRIPT]}}`},
	"volcano":  {"batch.volcano.sh/v1alpha1", "Job", "main", `{minAvailable: 1, tasks: [{name: worker, replicas: 1, template: CHIEF}]}`},
	"etjob": {"kai.alibabacloud.com/v1alpha1", "TrainingJob", "main", `{etReplicaSpecs: {
		launcher: {replicas: 1, template: CHIEF}, worker: {replicas: 1, minReplicas: 1, maxReplicas: 2, template: OTHER}}}`},
	"hyperpod": {"sagemaker.amazonaws.com/v1", "HyperPodPyTorchJob", "main", `{runPolicy: {cleanPodPolicy: None, ttlSecondsAfterFinished: -1},
		replicaSpecs: [{name: pods, replicas: 1, template: CHIEF}]}`},
	"spark": {"sparkoperator.k8s.io/v1beta2", "SparkApplication", "spark-kubernetes-driver", `{type: Python, mode: cluster, sparkVersion: 4.0.0, image: IMAGE,
		mainApplicationFile: "local:///none.py", driver: {coreRequest: 10m, template: CHIEF}, executor: {}}`},
}

// manifest returns a job whose chief runs a script.
func (u *user) manifest(kind, metadata, script string) string {
	m := handWritten[kind]
	if kind == "trainjob" {
		u.ns.Apply(u, strings.Replace(sharedRuntime, "spec: {template: {spec: {", "spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, ", 1))
	}
	quote := func(script string) string {
		text, _ := json.Marshal("trap 'exit 143' TERM; " + script)
		return string(text)
	}
	pod := func(script string) string {
		return fmt.Sprintf(`{spec: {restartPolicy: Never, terminationGracePeriodSeconds: 1, containers: [{name: %s, image: %q, command: [sh, -c, %s]}]}}`,
			m.container, cluster.Image("busybox"), quote(script))
	}
	spec := strings.NewReplacer("\t", " ", "CHIEF", pod(script), "OTHER", pod("sleep 3600 & wait"),
		"IMAGE", fmt.Sprintf("%q", cluster.Image("busybox")), "SCRIPT", quote(script)).Replace(m.spec)
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {%s}\nspec: %s\n", m.apiVersion, m.kind, metadata, spec)
}

func eachKind(t *testing.T, test func(u *user, kind string)) {
	t.Parallel()
	for kind := range handWritten {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(forKind(t, kind), kind)
		})
	}
}

func TestVerbsWorkOnOthersJobs(t *testing.T) {
	eachKind(t, func(u *user, kind string) {
		t := u.T
		u.ns.Apply(t, u.manifest(kind, "name: theirs", "echo ready | tee /tmp/mark; sleep 3600 & wait"))
		u.AwaitLog("theirs", "ready", 1)
		if jobs := u.List(); len(jobs) != 1 || jobs[0].ID != "theirs" || jobs[0].Kind != kind || !jobs[0].Foreign {
			t.Errorf("ls shows %+v", jobs)
		}
		u.AwaitState("theirs", job.Running)
		if got := u.Must("stint", "exec", "theirs", "--", "cat", "/tmp/mark"); got != "ready" {
			t.Errorf("exec on the chief printed %q", got)
		}
		switch kind {
		case "pytorchjob", "mpijob", "etjob", "volcano":
			pods := len(u.Get("theirs").Replicas)
			u.retry("scale", "theirs", "2")
			u.ns.AwaitCount(u, pods+1, "pods")
		case "tfjob", "trainjob", "hyperpod", "spark":
			u.Try("scale", "theirs", "2").Exits(1).Prints("cannot be scaled")
		}
		u.Stint("cancel", "theirs")
		u.Try("wait", "theirs").Exits(job.ExitCancelled)
		u.ns.AwaitNoRunningPod(u)

		u.Stint("prune", "--older-than", "0s", "--force")
		if jobs := u.List(); len(jobs) != 1 {
			t.Errorf("after a prune of stint's own jobs, ls shows %+v", jobs)
		}
		u.Stint("rm", "theirs")
		if jobs := u.List(); len(jobs) != 0 {
			t.Errorf("after rm, ls shows %+v", jobs)
		}
	})
}

func TestOthersWaitingJobsCanBeHeld(t *testing.T) {
	eachKind(t, func(u *user, kind string) {
		if kind != "pytorchjob" {
			harness.Slow(u)
		}
		if kind == "trainjob" {
			u.Skip("its manifest has no place for a node selector, and TestVerbsWorkOnEachKind holds one")
		}
		text := strings.ReplaceAll(u.manifest(kind, "name: theirs", "true"), "{spec: {", "{spec: {nodeSelector: {pool: none}, ")
		u.ns.Apply(u, text)
		u.Says("why theirs", "selector")
		if kind == "etjob" {
			u.Try("hold", "theirs").Exits(1).Prints("cannot be held")
			return
		}
		u.Stint("hold", "theirs")
		u.AwaitState("theirs", job.Held)
		u.ns.AwaitCount(u, 0, "pods")
		u.Stint("release", "theirs")
		u.ns.AwaitCount(u, strings.Count(text, "nodeSelector"), "pods")
	})
}

func TestManifestIsFollowedToItsExitCode(t *testing.T) {
	eachKind(t, func(u *user, kind string) {
		u.Write("job.yaml", u.manifest(kind, "generateName: try-", "echo it broke; exit 7"))
		u.Try("run", "-f", "job.yaml").Exits(7).Prints("it broke")
		jobs := u.List()
		if len(jobs) != 1 || !strings.HasPrefix(jobs[0].ID, "try-") || jobs[0].State != job.Failed {
			u.Fatalf("ls shows %+v", jobs)
		}
		u.Contains(u.Stint("why", jobs[0].ID), "7")
		u.Stint("prune", "--older-than", "0s")
		if jobs := u.List(); len(jobs) != 0 {
			u.Errorf("prune left %+v", jobs)
		}
	})
}

const settings = `apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {WORD: hello}
---
apiVersion: v1
kind: Secret
metadata: {name: token}
stringData: {TOKEN: hunter2}
---
`

func TestPlainObjectsComeAndGoWithTheirJob(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	elsewhere := cluster.New(t)
	text := u.manifest("job", "name: greet, namespace: "+elsewhere.Name, "echo $WORD ${#TOKEN}")
	u.Write("job.yaml", settings+strings.Replace(text, "command:", "envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: token}}], command:", 1))
	if shown := u.Stint("run", "--dry-run", "-f", "job.yaml"); strings.Contains(shown, "hunter2") || !strings.Contains(shown, "TOKEN") {
		t.Errorf("the dry run shows:\n%s", shown)
	}
	u.Try("run", "-f", "job.yaml", "-n", u.ns.Name).Exits(job.ExitStint).Prints(elsewhere.Name)
	u.Try("run", "-f", "job.yaml").Exits(0).Prints("hello 7")
	u.Stint("rm", "greet")
	u.ns = elsewhere
	u.ns.AwaitCount(u, 0, "configmap/settings", "secret/token", "--ignore-not-found")

	// Someone else's object of the same name is neither taken over nor deleted.
	u.ns.Kubectl(t, "create", "secret", "generic", "token")
	u.Try("run", "-f", "job.yaml").Exits(job.ExitStint).Prints(`"token" already exists`)
	if left := u.ns.Kubectl(t, "get", "-o", "name", "configmap/settings", "secret/token", "job/greet", "--ignore-not-found"); left != "secret/token\n" {
		t.Errorf("the failed submit left %q", left)
	}
}
