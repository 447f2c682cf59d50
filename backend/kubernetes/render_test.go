package kubernetes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func dryRunOf(t *testing.T, c *cluster, change func(*driver.Request)) (string, error) {
	req := &driver.Request{DryRun: true, Attached: true, Spec: job.Spec{ID: "abc", Image: "python", Command: job.Args("true")}}
	change(req)
	submission, err := c.Render(t.Context(), req)
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(submission.Preview().Value)
	return string(text), err
}

func withOptions(options job.Kubernetes) func(*driver.Request) {
	return func(r *driver.Request) { r.Spec.Kubernetes = &options }
}

func TestSettingsAreRendered(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*driver.Request)
		want   []string
	}{
		"no GPUs": {func(*driver.Request) {}, []string{`"NVIDIA_VISIBLE_DEVICES","value":"void"`, `"medium":"Memory"`}},
		"a GPU type": {func(r *driver.Request) {
			r.Spec.Resources = job.Resources{GPUs: 2, GPUType: "slice", InstanceType: "p5"}
		},
			[]string{`"limits":{"nvidia.com/mig-1g.5gb":"2"}`, `"nodeSelector":{"node.kubernetes.io/instance-type":"p5","pool":"mig"}`, `{"key":"mig","operator":"Exists"}`}},
		"devices and limits": {withOptions(job.Kubernetes{Devices: map[string]int{"rdma/hca": 1}, CPULimit: 1.5, MemoryLimit: job.GiB}),
			[]string{`"limits":{"cpu":"1500m","memory":"1Gi","rdma/hca":"1"}`}},
		"the node's namespaces": {withOptions(job.Kubernetes{HostNetwork: true, HostIPC: true, HostPID: true, Mounts: []job.KubernetesMount{{HostPath: "/nvme", Path: "/fast"}}}),
			[]string{`"hostNetwork":true,"hostPID":true,"hostIPC":true`, `ClusterFirstWithHostNet`, `"hostPath":{"path":"/nvme"}`}},
		"scheduling": {withOptions(job.Kubernetes{SchedulerName: "gang", PriorityClass: "low", ImagePullSecrets: []string{"hub"}, TTL: new(job.Duration(0)), Annotations: map[string]string{"a": "b"}}),
			[]string{`"schedulerName":"gang"`, `"priorityClassName":"low"`, `"imagePullSecrets":[{"name":"hub"}]`, `"ttlSecondsAfterFinished":0`, `"a":"b"`}},
		"a sweep of pairs": {func(r *driver.Request) {
			r.Spec.Nodes = job.Nodes{Min: 2, Max: 2}
			r.Spec.Sweep = &job.Sweep{Grid: []job.Axis{{Key: "k", Values: []string{"a", "b", "c"}}}, MaxParallel: 2}
		}, []string{`"parallelism":4,"completions":6`, `"clusterIP":"None"`}},
		"an output on a mount": {func(r *driver.Request) {
			r.Spec.Output = "/fast/out"
			r.Spec.Kubernetes = &job.Kubernetes{Mounts: []job.KubernetesMount{{HostPath: "/nvme", Path: "/fast"}}}
		}, []string{`/fast/out`}},
		"secrets": {func(r *driver.Request) { r.Secrets = map[string]string{"TOKEN": "x"} }, []string{`"stringData":{"private.json":"(hidden)"}`}},
	} {
		t.Run(name, func(t *testing.T) {
			c := stubServer(t, nil)
			c.settings.GPUTypes = map[string]render.GPUType{"slice": {
				Resource: "nvidia.com/mig-1g.5gb", NodeSelector: map[string]string{"pool": "mig"}, Tolerations: []job.KubernetesToleration{{Key: "mig"}},
			}}
			got, err := dryRunOf(t, c, test.change)
			for _, want := range test.want {
				if !strings.Contains(got, want) {
					t.Errorf("%s is missing from %s (%v)", want, got, err)
				}
			}
		})
	}
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	for want, change := range map[string]func(*driver.Request){
		"needs an image":                      func(r *driver.Request) { r.Spec.Image = "" },
		"give it after --":                    func(r *driver.Request) { r.Spec.Command = job.Command{} },
		`does not know the GPU type "h1"`:     func(r *driver.Request) { r.Spec.Resources.GPUType = "h1" },
		"keeps no checkpoints":                func(r *driver.Request) { r.Spec.Resume = "old" },
		"Kueue is not installed":              func(r *driver.Request) { r.Spec.Queue = "team" },
		"would go with the pod: write pvc://": func(r *driver.Request) { r.Spec.Output = "/results" },
		"add --queue":                         func(r *driver.Request) { r.Spec.Priority = new(3) },
		"is not a folder on a claim":          func(r *driver.Request) { r.Spec.Inputs = []job.Input{{Source: "pvc://data/../x"}} },
		`no claim "data" in namespace ml`:     func(r *driver.Request) { r.Spec.Inputs = []job.Input{{Source: "pvc://data/x"}} },
		"move the bulk into a file":           func(r *driver.Request) { r.Spec.Env = map[string]string{"A": strings.Repeat("x", 2<<20)} },
		`unknown kind "ray"`:                  withOptions(job.Kubernetes{Kind: "ray"}),
		"exactly one of":                      withOptions(job.Kubernetes{Mounts: []job.KubernetesMount{{Path: "/a", Claim: "a", Secret: "b"}}}),
		"outside /stint":                      withOptions(job.Kubernetes{Mounts: []job.KubernetesMount{{Path: "/stint", Claim: "a"}}}),
		`field "nodeSelecter"`:                withOptions(job.Kubernetes{PodPatch: kube.Fields{"spec": kube.Fields{"nodeSelecter": kube.Fields{"a": "b"}}}}),
		`must keep the container "main" `:     withOptions(job.Kubernetes{PodPatch: kube.Fields{"spec": kube.Fields{"containers": []any{kube.Fields{"name": "main", "command": []any{"x"}}}}}}),
		"add --no-results":                    func(r *driver.Request) { r.Attached = false },
		"stint retry --follow": func(r *driver.Request) {
			r.Attached = false
			r.RetryOf = "old"
		},
		"more than 4MiB": func(r *driver.Request) {
			r.Bundles = []driver.Bundle{{Digest: "d", Pack: func(_ context.Context, w io.Writer) error {
				_, err := io.Copy(w, bytes.NewReader(make([]byte, maxInline+1)))
				return err
			}}}
		},
	} {
		_, err := dryRunOf(t, stubServer(t, nil), change)
		refused := errors.Is(err, job.ErrInvalid) || errors.Is(err, job.ErrUnsupported)
		if !refused || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
}

func TestAQueueThatWouldNotManageTheJobIsRefused(t *testing.T) {
	// Kueue is there, and its webhook leaves the job as it came.
	c := stubServer(t, map[string]http.HandlerFunc{
		"GET /apis": replies(`{"items": [{"metadata": {"name": "kueue.x-k8s.io"}, "versions": [{"version": "v1beta1", "resources": [{"resource": "localqueues"}]}]}]}`),
		"GET /apis/kueue.x-k8s.io/v1beta1/namespaces/ml/localqueues/team": replies(`{"metadata": {"name": "team"}}`),
	})
	if _, err := dryRunOf(t, c, func(r *driver.Request) { r.Spec.Queue = "team" }); err == nil || !strings.Contains(err.Error(), "would bypass queue team") {
		t.Errorf("got %v", err)
	}
	_, err := dryRunOf(t, c, func(r *driver.Request) {
		r.Spec.Queue = "team"
		r.Spec.Roles = []job.Role{{Name: "worker"}, {Name: "ps", Image: "other"}}
	})
	if err == nil || !strings.Contains(err.Error(), "Kueue would admit them apart") {
		t.Errorf("got %v", err)
	}
}

func TestMissingOperatorIsNamed(t *testing.T) {
	d := stubServer(t, nil)
	d.settings.Kind = "tfjob"
	for advice, spec := range map[string]job.Spec{
		"--kind job":     {ID: "j", Image: "app:1", Command: job.Args("true")},
		"stint job file": {Native: &job.Native{Data: []byte("apiVersion: kubeflow.org/v1\nkind: TFJob")}},
	} {
		_, err := d.Render(t.Context(), &driver.Request{Spec: spec, DryRun: true, Attached: true})
		if !errors.Is(err, job.ErrUnsupported) || !strings.Contains(err.Error(), "CRD tfjobs.kubeflow.org") || !strings.Contains(err.Error(), advice) {
			t.Errorf("got %v, want the CRD and %q", err, advice)
		}
	}
}

func TestAManifestsGeneratedNameIsMadeByTheClient(t *testing.T) {
	manifest := &job.Native{Data: []byte("apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: try-}")}
	got, err := dryRunOf(t, stubServer(t, nil), func(r *driver.Request) { r.Spec = job.Spec{Native: manifest} })
	if err != nil || !regexp.MustCompile(`"name":"try-[a-z0-9]{5}"`).MatchString(got) {
		t.Errorf("got %s, %v", got, err)
	}
}
