package standin

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	volcanoJobs     = schema.GroupVersionResource{Group: "batch.volcano.sh", Version: "v1alpha1", Resource: "jobs"}
	volcanoCommands = schema.GroupVersionResource{Group: "bus.volcano.sh", Version: "v1alpha1", Resource: "commands"}
)

type volcanoSpec struct {
	MinAvailable, MaxRetry int
	Policies               []struct {
		Action   string
		ExitCode *int32
	}
	Tasks []struct {
		Name     string
		Replicas int
		Template corev1.PodTemplateSpec
	}
}

type volcanoStatus struct {
	State struct {
		Phase              string `json:"phase"`
		LastTransitionTime string `json:"lastTransitionTime"`
	} `json:"state"`
	RetryCount int `json:"retryCount"`
}

func (s *volcanoStatus) enter(phase string) { s.State.Phase, s.State.LastTransitionTime = phase, now() }

type volcanoJob = object[volcanoSpec, volcanoStatus]

type volcanoCommand struct {
	metav1.ObjectMeta `json:"metadata"`
	Action            string
	Target            metav1.OwnerReference
}

// Volcano stands in for Volcano's job controller.
func Volcano(ctx context.Context, c *controller) error {
	commands, err := list[volcanoCommand](ctx, c, volcanoCommands, "")
	if err != nil {
		return err
	}
	return reconcile(ctx, c, volcanoJobs, "volcano.sh/job-name", func(j *volcanoJob, pods []corev1.Pod) error {
		for _, command := range commands {
			if command.Target.UID != j.UID || command.Target.Kind != j.Kind || command.Target.APIVersion != j.APIVersion {
				continue
			}
			switch phase := j.Status.State.Phase; {
			case command.Action == "AbortJob" && phase != "Completed" && phase != "Failed":
				j.Status.enter("Aborting")
			case command.Action == "ResumeJob" && (phase == "Aborting" || phase == "Aborted"):
				j.Status.enter("Restarting")
				j.Status.RetryCount++
			}
			return c.in(volcanoCommands).Delete(ctx, command.Name, metav1.DeleteOptions{})
		}
		return c.stepVolcano(ctx, j, pods)
	})
}

func (c *controller) stepVolcano(ctx context.Context, j *volcanoJob, pods []corev1.Pod) error {
	switch j.Status.State.Phase {
	case "":
		j.Status.enter("Pending")
	case "Aborting":
		if !slices.ContainsFunc(pods, unfinished) {
			j.Status.enter("Aborted")
		}
		return c.deletePods(ctx, pods, unfinished)
	case "Restarting":
		if j.Status.RetryCount >= j.Spec.MaxRetry {
			j.Status.enter("Failed")
		} else if len(pods) == 0 {
			j.Status.enter("Pending")
		}
		return c.deletePods(ctx, pods, all)
	case "Pending", "Running":
		return c.syncVolcanoPods(ctx, j, pods)
	}
	return nil
}

func (c *controller) syncVolcanoPods(ctx context.Context, j *volcanoJob, pods []corev1.Pod) error {
	wanted := map[string]bool{}
	for _, task := range j.Spec.Tasks {
		for i := range task.Replicas {
			name := fmt.Sprintf("%s-%s-%d", j.Name, task.Name, i)
			wanted[name] = true
			if pod := find(pods, name); pod != nil {
				if restartsVolcanoJob(j, pod) {
					j.Status.enter("Restarting")
					j.Status.RetryCount++
					return nil
				}
				continue
			}
			labels := map[string]string{"volcano.sh/job-name": j.Name, "volcano.sh/task-spec": task.Name, "volcano.sh/task-index": strconv.Itoa(i)}
			if err := c.createPod(ctx, j.owner(), name, task.Template, labels); err != nil {
				return err
			}
		}
	}
	succeeded := count(pods, corev1.PodSucceeded)
	failed := count(pods, corev1.PodFailed)
	switch {
	case succeeded+failed == len(wanted) && succeeded >= j.Spec.MinAvailable:
		j.Status.enter("Completed")
	case succeeded+failed == len(wanted):
		j.Status.enter("Failed")
	case j.Status.State.Phase == "Pending" && count(pods, corev1.PodRunning)+succeeded+failed >= j.Spec.MinAvailable:
		j.Status.enter("Running")
	}
	return c.deletePods(ctx, pods, func(pod corev1.Pod) bool { return !wanted[pod.Name] })
}

func restartsVolcanoJob(j *volcanoJob, pod *corev1.Pod) bool {
	if pod.Status.Phase != corev1.PodFailed || len(pod.Status.ContainerStatuses) == 0 {
		return false
	}
	ended := pod.Status.ContainerStatuses[0].State.Terminated
	for _, policy := range j.Spec.Policies {
		if policy.Action == "RestartJob" && policy.ExitCode != nil && ended != nil && ended.ExitCode == *policy.ExitCode {
			return true
		}
	}
	return false
}
