package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/job"
)

// Why a job waits.
const (
	reasonHeld          job.Reason = "Held"
	reasonQueue         job.Reason = "Queued"
	reasonQuota         job.Reason = "Quota"
	reasonCannotFit     job.Reason = "CannotFit"
	reasonUnschedulable job.Reason = "Unschedulable"
	reasonImagePull     job.Reason = "ImagePull"
	reasonFailedMount   job.Reason = "FailedMount"
	reasonPodRefused    job.Reason = "PodRefused"
	reasonStarting      job.Reason = "Starting"
)

// podsExamined bounds the requests for a job whose many pods all wait for the same thing.
const podsExamined = 4

// Explain trusts conditions, which are current, and looks at events only where they say nothing.
func (c *cluster) Explain(ctx context.Context, id string) ([]job.Cause, error) {
	v, err := c.look(ctx, id)
	if err != nil {
		return nil, err
	}
	status, pending := v.status(), v.where((*member).pending)
	switch {
	case status.State.Final():
		return nil, nil
	case status.State == job.Held:
		return []job.Cause{{Reason: reasonHeld, Message: "it is held", Fix: "stint release " + cmp.Or(v.madeID(), id), Permanent: true}}, nil
	case v.progress.suspended:
		cause, err := c.queueCause(ctx, v)
		return []job.Cause{cause}, err
	case len(pending) == 0 && v.anyPod((*member).running):
		return nil, nil
	case len(pending) == 0:
		return c.noPodCause(ctx, v, status)
	}
	var causes []job.Cause
	for _, m := range pending[:min(len(pending), podsExamined)] {
		cause, err := c.pendingCause(ctx, m)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(causes, func(other job.Cause) bool { return other.Reason == cause.Reason }) {
			causes = append(causes, cause)
		}
	}
	slices.SortStableFunc(causes, func(a, b job.Cause) int { return cmp.Compare(len(b.Fix), len(a.Fix)) })
	return causes, nil
}

func (v *view) madeID() string {
	if v.made == nil {
		return ""
	}
	return v.made.ID
}

func (c *cluster) noPodCause(ctx context.Context, v *view, status *job.Status) ([]job.Cause, error) {
	events, err := c.events(ctx, v.Namespace, v.UID)
	if err := optional(err); err != nil {
		return nil, err
	}
	cause := job.Cause{Reason: reasonStarting, Message: "its controller has not created a pod yet"}
	switch last := len(events) - 1; {
	case last >= 0 && events[last].Type == corev1.EventTypeWarning:
		message := events[last].Message
		cause = job.Cause{Reason: reasonPodRefused, Message: message}
		if strings.Contains(message, "exceeded quota") {
			cause.Reason, cause.Fix = reasonQuota, "wait for other pods in the namespace to end, or ask for less"
		} else if strings.Contains(message, "violates PodSecurity") {
			cause.Permanent, cause.Fix = true, "set kubernetes.runAsUser, and drop host mounts and namespaces"
		}
	case v.progress.state == job.Queued && v.progress.message != "":
		cause = job.Cause{Reason: cmp.Or(v.progress.reason, reasonQueue), Message: v.progress.message}
	case v.trial != noTrial && status.Attempt == 0:
		cause = job.Cause{Reason: reasonQueue, Message: "it waits for earlier trials to end"}
	case status.Attempt > 0:
		cause.Message = "its controller waits a little before it replaces the pod"
	}
	return []job.Cause{cause}, nil
}

// podCause says why a pod has not started, if its status tells.
func podCause(m *member) *job.Cause {
	for _, condition := range m.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			message, _, _ := strings.Cut(cmp.Or(condition.Message, condition.Reason), " preemption: ")
			return &job.Cause{Reason: reasonUnschedulable, Message: "no node takes pod " + m.Name + ": " + message,
				Fix: "wait for room, or change what the job asks for; `stint top nodes` shows who holds the GPUs"}
		}
	}
	for _, status := range slices.Concat(m.Status.InitContainerStatuses, m.Status.ContainerStatuses) {
		waiting := status.State.Waiting
		switch {
		case waiting == nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing":
		case strings.Contains(waiting.Reason, "Image"):
			return &job.Cause{Reason: reasonImagePull, Message: fmt.Sprintf("image %s cannot be pulled: %s", status.Image, cmp.Or(waiting.Message, waiting.Reason)),
				Fix:       "check the image's name and tag, and set kubernetes.imagePullSecrets for a private registry",
				Permanent: waiting.Reason == "InvalidImageName" || waiting.Reason == "ErrImageNeverPull"}
		default:
			return &job.Cause{Reason: job.Reason(waiting.Reason), Message: fmt.Sprintf("container %s of pod %s cannot start: %s", status.Name, m.Name, waiting.Message)}
		}
	}
	return nil
}

func (c *cluster) pendingCause(ctx context.Context, m *member) (job.Cause, error) {
	if cause := podCause(m); cause != nil {
		if cause.Reason != reasonUnschedulable {
			return *cause, nil
		}
		nodes, err := c.listNodes(ctx, labels.Set(m.Spec.NodeSelector).String())
		if lack := tooLargeFor(nodes, m.Pod); lack != "" {
			cause.Reason, cause.Permanent, cause.Message = reasonCannotFit, true, "it can never fit on the cluster's present nodes: "+lack
			cause.Fix = "ask for less on each node and use more --nodes, unless the cluster adds larger nodes on demand"
		}
		return *cause, optional(err)
	}
	events, err := c.events(ctx, m.Namespace, m.UID)
	cause := job.Cause{Reason: reasonStarting, Message: "pod " + m.Name + " is being set up"}
	if m.Spec.NodeName == "" {
		cause.Message = "pod " + m.Name + " waits for scheduler " + m.Spec.SchedulerName
	} else if last := len(events) - 1; last >= 0 && events[last].Reason != "FailedScheduling" && events[last].Reason != "Scheduled" {
		cause.Message = "pod " + m.Name + ": " + events[last].Message
		if reason := events[last].Reason; reason == "FailedMount" || reason == "FailedAttachVolume" {
			cause.Reason, cause.Fix = reasonFailedMount, "check the claims, ConfigMaps and Secrets that the job mounts"
		}
	}
	return cause, optional(err)
}

// tooLargeFor names what a pod needs more of than any of the nodes has when it is empty.
func tooLargeFor(nodes []*corev1.Node, pod *corev1.Pod) string {
	need := pod.Spec.Containers[0].Resources.Requests
	for _, name := range slices.Sorted(maps.Keys(need)) {
		most, asked := 0.0, need[name]
		for _, node := range nodes {
			has := node.Status.Allocatable[name]
			most = max(most, has.AsApproximateFloat64())
		}
		if len(nodes) > 0 && asked.AsApproximateFloat64() > most {
			return fmt.Sprintf("each pod needs %s, and the largest node has %s", amountOf(name, asked.AsApproximateFloat64()), amountOf(name, most))
		}
	}
	return ""
}

func eventTime(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.UTC()
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time).UTC()
}

// events returns those of one object, oldest first.
func (c *cluster) events(ctx context.Context, namespace string, uid types.UID) (events []corev1.Event, err error) {
	r := request{path: eventResource.path(namespace), query: url.Values{"fieldSelector": {"involvedObject.uid=" + string(uid)}}, accept: acceptProtobuf}
	_, err = listPages(ctx, c.api, r, func(page *corev1.EventList) metav1.ListMeta {
		events = append(events, page.Items...)
		return page.ListMeta
	})
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return eventTime(&a).Compare(eventTime(&b)) })
	return events, err
}

// jobEvents returns the events of the job's object and the warnings of its first pods.
func (c *cluster) jobEvents(ctx context.Context, v *view) ([]job.Event, error) {
	var uids []types.UID
	if v.trial == noTrial {
		uids = append(uids, v.UID)
	}
	for _, m := range v.current() {
		if len(uids) <= podsExamined && !v.isSweep() {
			uids = append(uids, m.UID)
		}
	}
	lists := make([][]corev1.Event, len(uids))
	group, ctx := errgroup.WithContext(ctx)
	for i, uid := range uids {
		group.Go(func() (err error) {
			lists[i], err = c.events(ctx, v.Namespace, uid)
			return err
		})
	}
	err := group.Wait()
	var events []job.Event
	for _, e := range slices.Concat(lists...) {
		if e.InvolvedObject.UID == v.UID || e.Type == corev1.EventTypeWarning {
			events = append(events, job.Event{Time: eventTime(&e), Reason: e.Reason, Message: e.Message})
		}
	}
	slices.SortStableFunc(events, func(a, b job.Event) int { return a.Time.Compare(b.Time) })
	return events, err
}

func (c *cluster) links(v *view) (links []job.Link) {
	pod := ""
	if pods := v.current(); len(pods) > 0 {
		pod = pods[0].Name
	}
	fill := strings.NewReplacer("{{namespace}}", v.Namespace, "{{name}}", v.Name, "{{pod}}", pod)
	for _, name := range slices.Sorted(maps.Keys(c.settings.Links)) {
		if address := c.settings.Links[name]; pod != "" || !strings.Contains(address, "{{pod}}") {
			links = append(links, job.Link{Name: name, URL: fill.Replace(address)})
		}
	}
	return links
}
