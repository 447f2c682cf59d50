package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Pod is a pod as a replica of its job.
type Pod struct {
	kube.Pod
	Replica, role string
	Rank, Trial   int
	// Agent says that the pod runs stint's agent.
	Agent bool
	// Lingering is the final record of an agent that still runs, where it was looked for.
	FinalRecord *jobdir.Record
}

func (m *Pod) IsChief() bool { return m.Agent && m.Rank == 0 }

// LastRecord returns the record that the agent left as its termination message, if any.
func (m *Pod) LastRecord() *jobdir.Record {
	end := m.State().Terminated
	if !m.Agent || end == nil || !strings.HasPrefix(end.Message, `{"version":`) {
		return nil
	}
	record, err := jobdir.Decode[jobdir.Record](layout.TerminationLog, []byte(end.Message))
	if err != nil || record.Attempt < 1 {
		return nil
	}
	return record
}

// SetPods names the pods as replicas, and keeps those of this view's trial.
func (v *Job) SetPods(pods []*corev1.Pod) {
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	v.Pods = nil
	places := map[string]kinds.Placement{}
	unnumbered := map[string]int{}
	for _, pod := range pods {
		if len(pod.Spec.Containers) == 0 {
			continue
		}
		at := v.Kind.Place(v.Object, pod)
		m := &Pod{Pod: kube.Pod{Pod: pod, Container: pod.Spec.Containers[0].Name}, Trial: NoTrial, role: at.Role}
		for _, name := range []string{at.Container, pod.Annotations[layout.AnnotationContainer]} {
			if slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name }) {
				m.Container = name
			}
		}
		if first, err := strconv.Atoi(pod.Annotations[layout.AnnotationFirstRank]); err == nil && v.Record != nil {
			m.Agent = true
			m.Rank = first + max(at.Index, 0)
			if v.Record.Trials > 0 {
				m.Trial = m.Rank / v.Replicas()
				m.Rank = m.Rank % v.Replicas()
			}
			if v.Trial != NoTrial && m.Trial != v.Trial {
				continue
			}
			m.Replica = at.Role + "-" + strconv.Itoa(m.Rank)
			if slot, ok := v.shape.Slot(m.Rank); ok {
				m.Replica = slot.Name()
				m.role = slot.Role.Name
			}
		} else {
			if at.Index < 0 {
				at.Index = unnumbered[at.Role]
				unnumbered[at.Role]++
			}
			m.Replica = at.Role + "-" + strconv.Itoa(at.Index)
			places[m.Replica] = at
		}
		v.Pods = append(v.Pods, m)
	}
	v.rankPlainPods(places)
}

// rankPlainPods ranks the pods that have no agent, after any that have.
func (v *Job) rankPlainPods(places map[string]kinds.Placement) {
	names := make([]string, 0, len(places))
	for name := range places {
		names = append(names, name)
	}
	slices.SortFunc(names, func(a, b string) int {
		x := places[a]
		y := places[b]
		return cmp.Or(cmp.Compare(x.Order, y.Order), cmp.Compare(x.Role, y.Role), cmp.Compare(x.Index, y.Index))
	})
	ranks := make(map[string]int, len(names))
	for rank, name := range names {
		ranks[name] = rank
		if v.Record != nil {
			ranks[name] += v.Replicas()
		}
	}
	for _, m := range v.Pods {
		if !m.Agent {
			m.Rank = ranks[m.Replica]
		}
	}
}

// Current returns the newest pod of each replica, by rank.
func (v *Job) Current() []*Pod {
	var current []*Pod
	seen := map[[2]int]bool{}
	for _, m := range slices.Backward(v.Pods) {
		if key := [2]int{m.Trial, m.Rank}; !seen[key] && !m.Gone {
			seen[key] = true
			current = append(current, m)
		}
	}
	slices.SortFunc(current, func(a, b *Pod) int { return cmp.Or(cmp.Compare(a.Trial, b.Trial), cmp.Compare(a.Rank, b.Rank)) })
	return current
}

func (v *Job) Where(test func(*Pod) bool) []*Pod {
	return slices.DeleteFunc(v.Current(), func(m *Pod) bool { return !test(m) })
}

func (v *Job) AnyPod(test func(*Pod) bool) bool { return slices.ContainsFunc(v.Pods, test) }

func (v *Job) AgentPods() []*Pod {
	return v.Where(func(m *Pod) bool { return m.Agent && m.Running() })
}

// StablePod returns a running pod with an agent that is not known to be leaving.
func (v *Job) StablePod() *Pod {
	pods := v.Where(func(m *Pod) bool { return m.Agent && m.Running() && m.DeletionTimestamp == nil })
	if len(pods) == 0 || v.Record.Trials > 0 || v.Status().State.Final() {
		return nil
	}
	return pods[0]
}

func (v *Job) PodSelector() string {
	if v.Deleted() {
		return layout.LabelSubmission + "=" + v.Prefix()
	}
	selector := v.Kind.PodSelector(v.Object)
	if v.Trial == NoTrial || v.Batch == nil {
		return selector
	}
	indexes := make([]string, v.Replicas())
	for rank := range indexes {
		indexes[rank] = strconv.Itoa(v.Trial*len(indexes) + rank)
	}
	return selector + "," + batchv1.JobCompletionIndexAnnotation + " in (" + strings.Join(indexes, ",") + ")"
}

// inferRecord tells of a replica from its pod alone. began says that its agent is known to have started.
func (m *Pod) inferRecord(attempt int, began bool) jobdir.Record {
	r := jobdir.Record{Version: jobdir.Version, Attempt: attempt,
		Replica: job.Replica{Name: m.Replica, Role: m.role, Rank: m.Rank, Node: m.Spec.NodeName, State: job.Starting}}
	state := m.State()
	if state.Running != nil {
		r.State = job.Running
		r.StartedAt = kube.TimeOf(&state.Running.StartedAt)
	}
	if !m.Ended() {
		return r
	}
	end := cmp.Or(state.Terminated, &corev1.ContainerStateTerminated{})
	if end.StartedAt.Unix() > 0 {
		r.StartedAt = kube.TimeOf(&end.StartedAt)
		r.ExitCode = new(int(end.ExitCode))
	}
	r.State = job.Failed
	r.Reason = job.ReasonError
	r.FinishedAt = kube.TimeOf(&end.FinishedAt)
	disruption := slices.IndexFunc(m.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
	switch {
	case r.ExitCode != nil && *r.ExitCode == 0:
		r.State = job.Succeeded
		r.Reason = ""
	case end.Reason == "OOMKilled":
		r.Reason = job.ReasonOutOfMemory
		r.Message = fmt.Sprintf("pod %s used more memory than its limit", m.Name)
	case m.Status.Reason == "DeadlineExceeded":
		r.Reason = job.ReasonTimedOut
		r.Message = m.Status.Message
	case disruption >= 0:
		r.Reason = job.ReasonPreempted
		r.Message = m.Status.Conditions[disruption].Message
	case end.Reason == "StartError":
		r.Reason = job.ReasonCannotStart
		r.ExitCode = new(127)
		r.Message = end.Message
		if m.Agent {
			r.Message = "the image needs sh, cat, gzip and chmod to start stint's agent: " + end.Message
		}
	case r.ExitCode == nil:
		r.Reason = job.ReasonLost
		r.Message = cmp.Or(m.Status.Message, fmt.Sprintf("pod %s went away", m.Name))
	case !m.Agent:
	case began || *r.ExitCode == layout.ExitKilled:
		r.Reason = job.ReasonLost
		r.ExitCode = nil
		r.Message = fmt.Sprintf("the agent in pod %s ended with code %d and left no record", m.Name, end.ExitCode)
	default:
		lines := strings.Split(strings.TrimSpace(end.Message), "\n")
		r.Reason = job.ReasonSetupFailed
		r.ExitCode = nil
		r.Message = fmt.Sprintf("stint's agent could not start in pod %s (code %d): %s", m.Name, end.ExitCode, lines[len(lines)-1])
	}
	return r
}
