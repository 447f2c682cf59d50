package standin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var hyperPodJobs = schema.GroupVersionResource{Group: "sagemaker.amazonaws.com", Version: "v1", Resource: "hyperpodpytorchjobs"}

type hyperPodSpec struct {
	NprocPerNode string
	ReplicaSpecs []struct {
		Name     string
		Replicas int
		Template corev1.PodTemplateSpec
	}
	RunPolicy struct {
		CleanPodPolicy                            string
		Suspend                                   bool
		JobMaxRetryCount, TTLSecondsAfterFinished int
		LogMonitoringConfiguration                []map[string]any
	}
}

type hyperPodStatus struct {
	Conditions     []condition `json:"conditions"`
	StartTime      string      `json:"startTime,omitempty"`
	CompletionTime string      `json:"completionTime,omitempty"`
	RestartCount   int         `json:"restartCount"`
}

// set changes a condition. Earlier ones stay true, as they do under the real operator.
func (s *hyperPodStatus) set(kind, status, message string) {
	i := slices.IndexFunc(s.Conditions, func(c condition) bool { return c.Type == kind })
	changed := condition{Type: kind, Status: status, Message: message, LastTransitionTime: now()}
	if i < 0 && status == "True" {
		s.Conditions = append(s.Conditions, changed)
	} else if i >= 0 && s.Conditions[i].Status != status {
		s.Conditions[i] = changed
	}
}

type hyperPodJob = object[hyperPodSpec, hyperPodStatus]

// HyperPod stands in for HyperPod's training operator. It drives the real hyperpodrun in each pod over its HTTP API.
// It ends a job with a call of each launcher's /shutdown.
func HyperPod(ctx context.Context, c *controller) error { return hyperPod(ctx, c, true) }

// SilentHyperPod never calls /shutdown. PLRHyperPodElasticAgent, in hyperpod-elastic-agent 1.1.3, waits for either that
// or the removal of its pod, and AWS does not say which the operator does under cleanPodPolicy None.
func SilentHyperPod(ctx context.Context, c *controller) error { return hyperPod(ctx, c, false) }

func hyperPod(ctx context.Context, c *controller, shutsDown bool) error {
	return reconcile(ctx, c, hyperPodJobs, "HPJob", func(j *hyperPodJob, pods []corev1.Pod) error {
		policy := j.Spec.RunPolicy
		switch {
		case j.Status.CompletionTime != "" && policy.TTLSecondsAfterFinished == 0:
			return c.in(hyperPodJobs).Delete(ctx, j.Name, metav1.DeleteOptions{})
		case j.Status.CompletionTime != "":
			return c.deletePods(ctx, pods, func(corev1.Pod) bool { return policy.CleanPodPolicy == "All" })
		case policy.Suspend:
			j.Status.set("Created", "True", "")
			j.Status.set("Suspended", "True", "")
			return c.deletePods(ctx, pods, all)
		}
		j.Status.set("Created", "True", "")
		j.Status.set("Suspended", "False", "")
		group := j.Spec.ReplicaSpecs[0]
		if len(pods) == group.Replicas {
			err := c.driveLaunchers(ctx, j, pods)
			if shutsDown && j.Status.CompletionTime != "" {
				c.tellAll(ctx, pods, "shutdown")
			}
			return err
		}
		container := &group.Template.Spec.Containers[0]
		container.Env = append(container.Env,
			corev1.EnvVar{Name: "NNODES", Value: strconv.Itoa(group.Replicas)}, corev1.EnvVar{Name: "NPROC_PER_NODE", Value: j.Spec.NprocPerNode})
		for i := range group.Replicas {
			name := fmt.Sprintf("%s-%s-%d", j.Name, group.Name, i)
			if err := c.createPod(ctx, j.owner(), name, group.Template, map[string]string{"HPJob": j.Name}); err != nil {
				return err
			}
		}
		return nil
	})
}

type launcherStatus struct{ Status, Reason, Message string }

func (c *controller) driveLaunchers(ctx context.Context, j *hyperPodJob, pods []corev1.Pod) error {
	states := map[string]int{}
	fault := "a pod failed"
	for _, pod := range pods {
		var status launcherStatus
		// A launcher that does not answer has not started yet, or has gone.
		if pod.Status.Phase == corev1.PodRunning && c.call(ctx, pod, "GET", "status", nil, &status) == nil {
			states[status.Status]++
			if status.Status == "faulted" {
				fault = status.Reason + ": " + status.Message
			}
		}
	}
	if count(pods, corev1.PodRunning) == len(pods) {
		j.Status.set("PodsRunning", "True", "")
	}
	switch {
	case states["ready"] == len(pods):
		if j.Status.StartTime == "" {
			j.Status.StartTime = now()
		}
		j.Status.set("Running", "True", "")
		for rank, pod := range pods {
			start := map[string]any{
				"rank": rank, "nnodes": len(pods), "faultCount": j.Status.RestartCount,
				"master_addr": pods[0].Status.PodIP, "master_port": 23456 + j.Status.RestartCount,
				"log_monitoring_configuration": j.Spec.RunPolicy.LogMonitoringConfiguration,
			}
			if err := c.call(ctx, pod, "POST", "start", start, nil); err != nil {
				return err
			}
		}
	case states["faulted"] > 0 && j.Status.RestartCount < j.Spec.RunPolicy.JobMaxRetryCount:
		j.Status.RestartCount++
		c.tellAll(ctx, pods, "stop")
	case states["faulted"] > 0 || count(pods, corev1.PodFailed) > 0:
		j.Status.set("Failed", "True", fault)
		j.Status.CompletionTime = now()
	case states["completed"]+count(pods, corev1.PodSucceeded) == len(pods):
		j.Status.set("Completed", "True", "")
		j.Status.CompletionTime = now()
	}
	return nil
}

// tellAll passes over the launchers that have already gone.
func (c *controller) tellAll(ctx context.Context, pods []corev1.Pod, action string) {
	for _, pod := range pods {
		_ = c.call(ctx, pod, "POST", action, struct{}{}, nil)
	}
}

func (c *controller) call(ctx context.Context, pod corev1.Pod, method, action string, request, reply any) error {
	call := c.rest.Verb(method).AbsPath("/api/v1/namespaces", c.namespace, "pods", pod.Name+":8080", "proxy", action)
	if request != nil {
		body, err := json.Marshal(request)
		if err != nil {
			return err
		}
		call.SetHeader("Content-Type", "application/json").Body(body)
	}
	answer, err := call.DoRaw(ctx)
	if err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(answer, reply)
}
