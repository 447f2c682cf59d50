package view

import (
	"cmp"
	"fmt"
	"maps"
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

// Pod is a pod and the replica that it runs.
type Pod struct {
	kube.Pod
	Replica, role string
	Rank, Trial   int
	// Agent says that the pod runs stint's agent.
	Agent bool
	// FinalRecord is the last record of an agent that has ended but keeps its pod running, if that was looked for.
	FinalRecord *jobdir.Record
	// Silence is set if the pod's node is known not to answer.
	Silence error
}

// IsChief reports whether the pod runs the agent of rank 0, which gives each attempt its verdict.
func (p *Pod) IsChief() bool { return p.Agent && p.Rank == 0 }

func (p *Pod) leaving() bool { return p.Ended() || p.Terminating() }

// LastRecord returns the record that the agent left as its termination message, if any.
func (p *Pod) LastRecord() *jobdir.Record {
	end := p.State().Terminated
	if !p.Agent || end == nil || !strings.HasPrefix(end.Message, `{"version":`) {
		return nil
	}
	record, err := jobdir.Decode[jobdir.Record](layout.TerminationLog, []byte(end.Message))
	if err != nil || record.Attempt < 1 {
		return nil
	}
	return record
}

// SetPods gives each pod its replica, and keeps those of this view's trial.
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
		p := &Pod{Pod: kube.Pod{Pod: pod, Container: pod.Spec.Containers[0].Name}, Trial: NoTrial, role: at.Role}
		for _, name := range []string{at.Container, pod.Annotations[layout.AnnotationContainer]} {
			if slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name }) {
				p.Container = name
			}
		}
		if first, err := strconv.Atoi(pod.Annotations[layout.AnnotationFirstRank]); err == nil && v.Record != nil {
			p.Agent = true
			p.Rank = first + max(at.Index, 0)
			if v.Record.Trials > 0 {
				p.Trial = p.Rank / v.Replicas()
				p.Rank %= v.Replicas()
			}
			// A queued sweep ends with pods that run no trial.
			if p.Trial >= v.Record.Trials || (v.Trial != NoTrial && p.Trial != v.Trial) {
				continue
			}
			p.Replica = at.Role + "-" + strconv.Itoa(p.Rank)
			if slot, ok := v.shape.Slot(p.Rank); ok {
				p.Replica = slot.Name()
				p.role = slot.Role.Name
			}
		} else {
			if at.Index < 0 {
				at.Index = unnumbered[at.Role]
				unnumbered[at.Role]++
			}
			p.Replica = at.Role + "-" + strconv.Itoa(at.Index)
			places[p.Replica] = at
		}
		v.Pods = append(v.Pods, p)
	}
	v.rankPlainPods(places)
}

// rankPlainPods ranks the pods that have no agent, after any that have.
func (v *Job) rankPlainPods(places map[string]kinds.Placement) {
	names := slices.SortedFunc(maps.Keys(places), func(a, b string) int {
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
	for _, p := range v.Pods {
		if !p.Agent {
			p.Rank = ranks[p.Replica]
		}
	}
}

// Current returns the newest pod of each replica, by rank.
func (v *Job) Current() []*Pod {
	var current []*Pod
	seen := map[[2]int]bool{}
	for _, p := range slices.Backward(v.Pods) {
		if key := [2]int{p.Trial, p.Rank}; !seen[key] && !p.Gone {
			seen[key] = true
			current = append(current, p)
		}
	}
	slices.SortFunc(current, func(a, b *Pod) int { return cmp.Or(cmp.Compare(a.Trial, b.Trial), cmp.Compare(a.Rank, b.Rank)) })
	return current
}

func (v *Job) Where(test func(*Pod) bool) []*Pod {
	return slices.DeleteFunc(v.Current(), func(p *Pod) bool { return !test(p) })
}

func (v *Job) AnyPod(test func(*Pod) bool) bool { return slices.ContainsFunc(v.Pods, test) }

func (v *Job) AgentPods() []*Pod {
	return v.Where(func(p *Pod) bool { return p.Agent && p.Running() && !p.NodeLost() })
}

// StablePod returns a running pod with an agent that is not known to be ending.
func (v *Job) StablePod() *Pod {
	pods := v.Where(func(p *Pod) bool { return p.Agent && p.Running() && !p.Terminating() && !p.OutOfReach() })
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

// inferRecord makes a record from a pod's status alone. began says that its agent is known to have started.
func (p *Pod) inferRecord(attempt int, began bool) jobdir.Record {
	r := jobdir.Record{Version: jobdir.Version, Attempt: attempt,
		Replica: job.Replica{Name: p.Replica, Role: p.role, Rank: p.Rank, Node: p.Spec.NodeName, State: job.Starting}}
	state := p.State()
	if state.Running != nil {
		r.State = job.Running
		r.StartedAt = kube.TimeOf(&state.Running.StartedAt)
	}
	if !p.Ended() {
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
	disruption := slices.IndexFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
	switch {
	case state.Terminated == nil && (p.NodeLost() || p.Stranded()):
		r.Reason = job.ReasonLost
		r.Message = p.LossMessage()
		r.FinishedAt = p.lostAt()
	case p.diskEviction() != "":
		r.Reason = job.ReasonDiskFull
		r.Message = p.diskEviction()
	case r.ExitCode != nil && *r.ExitCode == 0:
		r.State = job.Succeeded
		r.Reason = ""
	case end.Reason == "OOMKilled":
		r.Reason = job.ReasonOutOfMemory
		r.Message = fmt.Sprintf("pod %s used more memory than its limit", p.Name)
	case p.Status.Reason == "DeadlineExceeded":
		r.Reason = job.ReasonTimedOut
		r.Message = p.Status.Message
	case disruption >= 0:
		r.Reason = job.ReasonPreempted
		r.Message = p.Status.Conditions[disruption].Message
	case end.Reason == "StartError":
		r.Reason = job.ReasonCannotStart
		r.ExitCode = new(127)
		r.Message = end.Message
		if p.Agent {
			r.Message = "the image needs sh, cat, gzip and chmod to start stint's agent: " + end.Message
		}
	case r.ExitCode == nil:
		r.Reason = job.ReasonLost
		r.Message = cmp.Or(p.Status.Message, fmt.Sprintf("pod %s went away", p.Name))
	case !p.Agent:
	case began || *r.ExitCode == layout.ExitKilled:
		r.Reason = job.ReasonLost
		r.ExitCode = nil
		r.Message = fmt.Sprintf("the agent in pod %s ended with code %d and left no record", p.Name, end.ExitCode)
	default:
		lines := strings.Split(strings.TrimSpace(end.Message), "\n")
		r.Reason = job.ReasonSetupFailed
		r.ExitCode = nil
		r.Message = fmt.Sprintf("stint's agent could not start in pod %s (code %d): %s", p.Name, end.ExitCode, lines[len(lines)-1])
	}
	return r
}
