//go:build e2e

package operators_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/testbed/cluster"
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
		u.Apply(u.t, strings.Replace(sharedRuntime, "spec: {template: {spec: {", "spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, ", 1))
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
		t := u.t
		u.Apply(t, u.manifest(kind, "name: theirs", "echo ready | tee /tmp/mark; sleep 3600 & wait"))
		u.awaitLog("theirs", "ready", 1)
		if jobs := u.list(); len(jobs) != 1 || jobs[0].ID != "theirs" || jobs[0].Kind != kind || !jobs[0].Foreign {
			t.Errorf("ls shows %+v", jobs)
		}
		u.awaitState("theirs", job.Running)
		if got := u.stint("exec", "theirs", "--", "cat", "/tmp/mark"); got != "ready" {
			t.Errorf("exec on the chief printed %q", got)
		}
		switch kind {
		case "pytorchjob", "mpijob", "etjob", "volcano":
			pods := len(u.get("theirs").Replicas)
			cluster.Eventually(t, func() error { return u.scale("theirs", "2") })
			u.awaitCount(pods+1, "pods")
		case "tfjob", "trainjob", "hyperpod", "spark":
			u.exits(1, words("scale theirs 2"), "cannot be scaled")
		}
		u.stint("cancel", "theirs")
		u.exits(job.ExitCancelled, words("wait theirs"))
		u.awaitCount(0, "pods", "--field-selector=status.phase=Running")

		u.stint("prune", "--older-than", "0s", "--force")
		if jobs := u.list(); len(jobs) != 1 {
			t.Errorf("after a prune of stint's own jobs, ls shows %+v", jobs)
		}
		u.stint("rm", "theirs")
		if jobs := u.list(); len(jobs) != 0 {
			t.Errorf("after rm, ls shows %+v", jobs)
		}
	})
}

func TestOthersWaitingJobsCanBeHeld(t *testing.T) {
	eachKind(t, func(u *user, kind string) {
		if kind != "pytorchjob" {
			outsideCI(u.t)
		}
		if kind == "trainjob" {
			u.t.Skip("its manifest has no place for a node selector, and TestVerbsWorkOnEachKind holds one")
		}
		text := strings.ReplaceAll(u.manifest(kind, "name: theirs", "true"), "{spec: {", "{spec: {nodeSelector: {pool: none}, ")
		u.Apply(u.t, text)
		cluster.Eventually(u.t, func() error {
			if why := u.stint("why", "theirs"); !strings.Contains(why, "selector") {
				return fmt.Errorf("why does not name the selector: %s", why)
			}
			return nil
		})
		if kind == "etjob" {
			u.exits(1, words("hold theirs"), "cannot be held")
			return
		}
		u.stint("hold", "theirs")
		u.awaitState("theirs", job.Held)
		u.awaitCount(0, "pods")
		u.stint("release", "theirs")
		u.awaitCount(strings.Count(text, "nodeSelector"), "pods")
	})
}

func TestManifestIsFollowedToItsExitCode(t *testing.T) {
	eachKind(t, func(u *user, kind string) {
		u.write("job.yaml", u.manifest(kind, "generateName: try-", "echo it broke; exit 7"))
		u.exits(7, words("run -f job.yaml"), "it broke")
		jobs := u.list()
		if len(jobs) != 1 || !strings.HasPrefix(jobs[0].ID, "try-") || jobs[0].State != job.Failed {
			u.t.Fatalf("ls shows %+v", jobs)
		}
		contains(u.t, u.stint("why", jobs[0].ID), "7")
		u.stint("prune", "--older-than", "0s")
		if jobs := u.list(); len(jobs) != 0 {
			u.t.Errorf("prune left %+v", jobs)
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
	u.write("job.yaml", settings+strings.Replace(text, "command:", "envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: token}}], command:", 1))
	if shown := u.stint("run", "--dry-run", "-f", "job.yaml"); strings.Contains(shown, "hunter2") || !strings.Contains(shown, "TOKEN") {
		t.Errorf("the dry run shows:\n%s", shown)
	}
	u.exits(job.ExitStint, words("run -f job.yaml -n "+u.Name), elsewhere.Name)
	u.exits(0, words("run -f job.yaml"), "hello 7")
	u.stint("rm", "greet")
	u.Namespace = elsewhere
	u.awaitCount(0, "configmap/settings", "secret/token", "--ignore-not-found")

	// Someone else's object of the same name is neither taken over nor deleted.
	u.Kubectl(t, "create", "secret", "generic", "token")
	u.exits(job.ExitStint, words("run -f job.yaml"), `"token" already exists`)
	if left := u.Kubectl(t, "get", "-o", "name", "configmap/settings", "secret/token", "job/greet", "--ignore-not-found"); left != "secret/token\n" {
		t.Errorf("the failed submit left %q", left)
	}
}
