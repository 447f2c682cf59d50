package standin

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func etResource(name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "kai.alibabacloud.com", Version: "v1alpha1", Resource: name}
}

type etSpec struct {
	CleanPodPolicy string
	ETReplicaSpecs struct {
		Launcher, Worker struct {
			Replicas int
			Template corev1.PodTemplateSpec
		}
	}
}

type etStatus struct {
	Phase           string         `json:"phase"`
	Conditions      []condition    `json:"conditions"`
	ReplicaStatuses map[string]any `json:"replicaStatuses"`
	RestartCount    int            `json:"restartCount"`
	StartTime       string         `json:"startTime,omitempty"`
	CompletionTime  string         `json:"completionTime,omitempty"`
	TargetWorkers   []string       `json:"targetWorkers,omitempty"`
}

func (s *etStatus) enter(phase string) {
	s.Phase = phase
	s.ReplicaStatuses = map[string]any{}
	s.Conditions = append(s.Conditions, condition{Type: phase, Status: "True", LastTransitionTime: now()})
}

type etJob = object[etSpec, etStatus]

type etScaler = object[struct {
	Selector        struct{ Name string }
	ToAdd, ToDelete struct{ Count int }
}, etStatus]

// ET stands in for the elastic training operator.
func ET(ctx context.Context, c *controller) error {
	return reconcile(ctx, c, etResource("trainingjobs"), "training-job-name", func(j *etJob, pods []corev1.Pod) error {
		switch {
		case j.Annotations["job-supervisor.kube-ai.io/job-suspended"] == "true":
			if j.Status.Phase != "Suspended" {
				j.Status.enter("Suspended")
			}
			return c.deletePods(ctx, pods, all)
		case j.Status.Phase == "":
			j.Status.enter("Created")
			j.Status.StartTime = now()
			resizeET(j, j.Spec.ETReplicaSpecs.Worker.Replicas)
			return nil
		case j.Status.Phase == "Succeeded" || j.Status.Phase == "Failed":
			return c.deletePods(ctx, pods, func(pod corev1.Pod) bool {
				return j.Spec.CleanPodPolicy != "None" && pod.Labels["training-job-role"] == "worker"
			})
		case j.Status.Phase == "Running":
			if err := c.applyETScalers(ctx, j); err != nil {
				return err
			}
		}
		return c.syncETPods(ctx, j, pods)
	})
}

func resizeET(j *etJob, workers int) {
	j.Status.TargetWorkers = nil
	for i := range workers {
		j.Status.TargetWorkers = append(j.Status.TargetWorkers, fmt.Sprintf("%s-worker-%d", j.Name, i))
	}
}

func (c *controller) applyETScalers(ctx context.Context, j *etJob) error {
	for _, resource := range []schema.GroupVersionResource{etResource("scaleouts"), etResource("scaleins")} {
		scalers, err := list[etScaler](ctx, c, resource, "")
		if err != nil {
			return err
		}
		for _, scaler := range scalers {
			if scaler.Spec.Selector.Name != j.Name || scaler.Status.Phase != "" {
				continue
			}
			if workers := len(j.Status.TargetWorkers) + scaler.Spec.ToAdd.Count - scaler.Spec.ToDelete.Count; workers < 1 {
				scaler.Status.enter("ScaleFailed")
			} else {
				resizeET(j, workers)
				j.Status.enter("Scaling")
				scaler.Status.enter("ScaleSucceeded")
			}
			return c.setStatus(ctx, resource, scaler.Name, scaler.Status)
		}
	}
	return nil
}

// syncETPods starts the workers and, once they all run, the launcher, which decides the outcome.
func (c *controller) syncETPods(ctx context.Context, j *etJob, pods []corev1.Pod) error {
	ready := true
	for i, name := range j.Status.TargetWorkers {
		pod := find(pods, name)
		ready = ready && pod != nil && pod.Status.Phase == corev1.PodRunning
		if pod == nil {
			labels := map[string]string{"training-job-name": j.Name, "training-job-role": "worker", "replica-index": strconv.Itoa(i)}
			if err := c.createPod(ctx, j.owner(), name, j.Spec.ETReplicaSpecs.Worker.Template, labels); err != nil {
				return err
			}
		}
	}
	name := j.Name + "-launcher"
	switch launcher := find(pods, name); {
	case launcher == nil && ready:
		labels := map[string]string{"training-job-name": j.Name, "training-job-role": "launcher"}
		return c.createPod(ctx, j.owner(), name, j.Spec.ETReplicaSpecs.Launcher.Template, labels)
	case launcher == nil:
	case !unfinished(*launcher):
		j.Status.enter(string(launcher.Status.Phase))
		j.Status.CompletionTime = now()
	case launcher.Status.Phase == corev1.PodRunning && j.Status.Phase != "Running" && ready:
		j.Status.enter("Running")
	}
	return c.deletePods(ctx, pods, func(pod corev1.Pod) bool {
		return pod.Name != name && !slices.Contains(j.Status.TargetWorkers, pod.Name)
	})
}
