package kinds

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// renderKind returns the JSON of a job's object, with no cluster asked.
func renderKind(t *testing.T, name, specText string) (Kind, string, error) {
	t.Helper()
	spec := job.Spec{ID: "j", Image: "app:1", Command: job.Args("app.py")}
	if err := yaml.UnmarshalStrict([]byte(specText), &spec); err != nil {
		t.Fatal(err)
	}
	k, err := Named(name)
	if err != nil {
		t.Fatal(err)
	}
	r, err := render.New(&driver.Request{Spec: spec}, render.Target{}, name)
	if err != nil {
		t.Fatal(err)
	}
	r.Resource = kube.Resource{Version: k.Info().versions[0]}
	if err := Check(r); err != nil {
		return k, "", err
	}
	body, err := k.Render(r)
	text, _ := json.Marshal(body)
	return k, string(text), err
}

func TestKindsRefuseWhatTheyCannotHonour(t *testing.T) {
	const unlike = `roles: [{name: main}, {name: worker, count: 2}, {name: ps, image: other}]`
	for _, c := range []struct{ kind, spec, want string }{
		{"job", `kubernetes: {hyperPod: {spares: 1}}`, "does not read kubernetes.hyperPod"},
		{"pytorchjob", `sweep: {}`, "cannot run a sweep"},
		{"pytorchjob", unlike, "roles main and ps differ"},
		{"tfjob", `roles: [{name: main}, {name: reader}]`, `has no role "reader"`},
		{"mpijob", `framework: pytorch`, "needs --framework mpi"},
		{"mpijob", `{framework: horovod, nodes: "1:4"}`, "needs a worker beside the launcher"},
		{"trainjob", unlike, "has one pod template"},
		{"trainjob", `kubernetes: {hostPID: true, trainJob: {runtime: torch}}`, "cannot set hostPID"},
		{"volcano", `hold: true`, "cannot be created on hold"},
		{"volcano", `{nodes: "2", kubernetes: {volcano: {minAvailable: 3}}}`, "the job has 2 pods"},
		{"etjob", `{framework: mpi, nodes: "2", queue: q}`, "wait in a queue"},
		{"spark", `command: echo hello`, "a .py, .R or .jar file"},
		{"spark", `resources: {memory: 256Mi}`, "more than 512Mi"},
		{"hyperpod", `watchdog: [{pattern: "(.*)", max: 0.5}]`, "whole numbers"},
		{"hyperpod", `retry: {disruptions: 1}`, "restarted by its operator"},
		{"hyperpod", `kubernetes: {hyperPod: {elastic: {step: 2}}}`, "needs --nodes MIN:MAX"},
		{"hyperpod", `{nodes: "2:4", kubernetes: {hyperPod: {elastic: {sizes: [8]}}}}`, "sizes within 2:4"},
		{"hyperpod", `kubernetes: {hyperPod: {requiredTopology: rack}}`, "needs --queue"},
	} {
		if _, _, err := renderKind(t, c.kind, c.spec); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %s: got %v, want %q", c.kind, c.spec, err, c.want)
		}
	}
}

func TestKindsRender(t *testing.T) {
	for _, c := range []struct {
		kind, spec string
		gpus       int
		want       []string
	}{
		{"pytorchjob", `{framework: pytorch, nodes: "2:4", resources: {gpus: 8}}`, 16,
			[]string{`"nprocPerNode":"8"`, `"elasticPolicy":{"minReplicas":2,"maxReplicas":4,"rdzvBackend":"c10d","rdzvHost":"j-master-0"}`}},
		{"pytorchjob", `{nodes: "2", retries: 1}`, 0, []string{`"Master":{"replicas":1,"restartPolicy":"Never"`, `"Worker":{"replicas":1,"restartPolicy":"ExitCode"`}},
		{"mpijob", `{framework: mpi, nodes: "3", resources: {gpus: 1}}`, 3, []string{`"runLauncherAsWorker":true`, `"Worker":{"replicas":2`}},
		{"volcano", `{nodes: "3", queue: research, resources: {gpus: 1}}`, 3, []string{`"queue":"research","minAvailable":3`}},
		{"etjob", `{framework: horovod, nodes: "2:5", roles: [{name: launcher, resources: {}}], resources: {gpus: 2}}`, 4,
			[]string{`"slotsPerWorker":2`, `"worker":{"replicas":2,"minReplicas":2,"maxReplicas":5`}},
		{"spark", `{nodes: "3", env: {A: $(B)}, resources: {memory: 7Gi, cpus: 1.5}}`, 0,
			[]string{`"instances":3`, `"cores":2,"coreRequest":"1500m","memory":"5120m","memoryOverhead":"2048m"`, `{"name":"A","value":"$$(B)"}`}},
		{"hyperpod", `{nodes: "2:8", queue: q, resources: {gpus: 2}, watchdog: [{name: loss, pattern: "(.*)", every: 90s, min: 0, max: 9}],
			kubernetes: {hyperPod: {partition: mig-1g.5gb, requiredTopology: rack, elastic: {scaleUpSnooze: 1m}}}}`, 4, []string{
			`"cleanPodPolicy":"None","ttlSecondsAfterFinished":-1`, `"nvidia.com/mig-1g.5gb":"2"`, `"kueue.x-k8s.io/podset-required-topology":"rack"`,
			`"restartPolicy":{"evalPeriodSeconds":43200,"scaleUpSnoozeTimeInSeconds":60}`, `"replicaIncrementStep":1`,
			`"expectedRecurringFrequencyInSeconds":90,"operator":"lt","metricThreshold":0},{"name":"loss-max"`,
		}},
	} {
		k, text, err := renderKind(t, c.kind, strings.ReplaceAll(c.spec, "\t", " "))
		if err != nil {
			t.Fatalf("%s: %v", c.kind, err)
		}
		for _, want := range c.want {
			if !strings.Contains(text, want) {
				t.Errorf("%s lacks %s in %s", c.kind, want, text)
			}
		}
		if p, err := k.Read(&Object{raw: []byte(text)}); err != nil || p.GPUs != c.gpus {
			t.Errorf("%s is read back with %d GPUs (%v), want %d", c.kind, p.GPUs, err, c.gpus)
		}
	}
}

func TestKindsReadTheirStatus(t *testing.T) {
	for _, c := range []struct {
		kind   Kind
		status string
		state  job.State
		reason job.Reason
	}{
		{pytorchJob{}, `{}`, job.Starting, ""},
		{tfJob{}, `conditions: [{type: Running, status: "False"}, {type: Failed, status: "True", message: it was active longer than specified deadline}]`, job.Failed, job.ReasonTimedOut},
		{hyperPodJob{}, `conditions: [{type: Completed, status: "True"}, {type: Running, status: "True"}]`, job.Succeeded, ""},
		{trainJob{}, `jobsStatus: [{ready: 0}, {ready: 1}]`, job.Running, ""},
		{volcanoJob{}, `state: {phase: Pending}`, job.Queued, ""},
		{volcanoJob{}, `state: {phase: Terminated}`, job.Cancelled, job.ReasonCancelled},
		{etJob{}, `phase: Scaling`, job.Running, ""},
		{sparkApplication{}, `applicationState: {state: SUBMISSION_FAILED}`, job.Starting, ""},
	} {
		status, err := yaml.YAMLToJSON([]byte(c.status))
		if err != nil {
			t.Fatal(err)
		}
		if p, err := c.kind.Read(&Object{raw: []byte(`{"status":` + string(status) + `}`)}); err != nil || p.State != c.state || p.Reason != c.reason {
			t.Errorf("%s with %s is %s (%s, %v), want %s", c.kind.Info().Name, c.status, p.State, p.Reason, err, c.state)
		}
	}
}

func TestArenasMPIJobIsRead(t *testing.T) {
	p, err := mpiJob{}.Read(&Object{Resource: kube.Resource{Version: arenaMPIVersion}, raw: []byte(`{"status": {"launcherStatus": "Active"},
		"spec": {"replicas": 2, "template": {"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 4}}}]}}}}`)})
	if err != nil || p.State != job.Running || p.GPUs != 8 {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestKubeflowPlacesPodsOfForksAndLaunchers(t *testing.T) {
	for _, c := range []struct {
		name, label, value string
		want               Placement
	}{
		{"j-launcher-24567", kubeflowLabels + "job-role", "launcher", Placement{Role: "launcher"}},
		{"j-worker-12", "pytorch-replica-type", "worker", Placement{Role: "worker", Index: 12, Order: 1}},
		{"j-ps-1", "tf-replica-type", "PS", Placement{Role: "ps", Index: 1, Order: 2}},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: c.name, Labels: map[string]string{c.label: c.value}}}
		if got := (mpiJob{}).Place(&Object{Kind: mpiJob{}}, pod); got != c.want {
			t.Errorf("%s is placed as %+v, want %+v", c.name, got, c.want)
		}
	}
}
