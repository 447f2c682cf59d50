package kubernetes

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/job"
)

const noTrial = -1

// view is what has been read of a job, or of one trial. Its methods make no request.
type view struct {
	*object
	progress progress
	// made is nil for a job with no agent.
	made  *description
	shape *job.Spec
	trial int
	// members holds the pods, oldest first.
	members  []*member
	workload *workload
	ledger   *ledger
	// logged holds the records found in the log of each pod that was read.
	logged map[types.UID][]jobdir.Record
	// stored holds the records found in storage.
	stored []jobdir.Record
}

// member is a pod as a replica of its job.
type member struct {
	*corev1.Pod
	replica, role, container string
	rank, trial              int
	// agent says that the pod runs stint's agent, and gone that it was seen and then deleted.
	agent, gone bool
}

func (c *cluster) newView(o *object, trial int) (v *view, err error) {
	v = &view{object: o, trial: trial}
	if v.made, err = describe(o); err != nil {
		return nil, err
	}
	if v.made != nil {
		v.shape = v.made.shape()
	}
	v.ledger = c.recall(v)
	v.progress, err = o.kind.read(o)
	return v, err
}

func (v *view) id() string {
	switch {
	case v.made == nil:
		return v.Name
	case v.trial == noTrial:
		return v.made.ID
	}
	return job.TrialID(v.made.ID, v.trial)
}

func (v *view) stem() string  { return v.Labels[labelSubmission] }
func (v *view) isSweep() bool { return v.made != nil && v.made.Trials > 0 && v.trial == noTrial }

// size returns the number of replicas that the job starts with.
func (v *view) size() (n int) {
	for _, role := range v.made.Roles {
		n += role.Count
	}
	return max(n, 1)
}

func (v *view) storage() location {
	if v.made == nil {
		return location{}
	}
	l, _ := parseStorage(v.made.Storage) // it was checked at submit
	return l
}

// queue returns the Kueue queue, also while the job is parked.
func (v *view) queue() string { return cmp.Or(v.Annotations[annotationQueue], v.Labels[labelQueue]) }

// mark returns an annotation of this trial, or else of the whole job.
func (v *view) mark(key string) string {
	if v.trial != noTrial {
		return cmp.Or(v.Annotations[trialKey(key, v.trial)], v.Annotations[key])
	}
	return v.Annotations[key]
}

// cancellation is the value of annotationCancelled.
type cancellation struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason,omitempty"`
}

func (v *view) cancellation() *cancellation {
	text := v.mark(annotationCancelled)
	if text == "" {
		return nil
	}
	c := new(cancellation)
	_ = json.Unmarshal([]byte(text), c) // it is cancelled all the same
	return c
}

// setPods names the pods as replicas, and keeps those of this view's trial.
func (v *view) setPods(pods []*corev1.Pod) {
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	v.members = nil
	places, unnumbered := map[string]placement{}, map[string]int{}
	for _, pod := range pods {
		if len(pod.Spec.Containers) == 0 {
			continue
		}
		at := v.kind.place(v.object, pod)
		m := &member{Pod: pod, trial: noTrial, role: at.role, container: pod.Spec.Containers[0].Name}
		for _, name := range []string{at.container, pod.Annotations[annotationContainer]} {
			if slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name }) {
				m.container = name
			}
		}
		if first, err := strconv.Atoi(pod.Annotations[annotationFirstRank]); err == nil && v.made != nil {
			m.agent, m.rank = true, first+max(at.index, 0)
			if v.made.Trials > 0 {
				m.trial, m.rank = m.rank/v.size(), m.rank%v.size()
			}
			if v.trial != noTrial && m.trial != v.trial {
				continue
			}
			m.replica = at.role + "-" + strconv.Itoa(m.rank)
			if slot, ok := v.shape.Slot(m.rank); ok {
				m.replica, m.role = slot.Name(), slot.Role.Name
			}
		} else {
			if at.index < 0 {
				at.index = unnumbered[at.role]
				unnumbered[at.role]++
			}
			m.replica = at.role + "-" + strconv.Itoa(at.index)
			places[m.replica] = at
		}
		v.members = append(v.members, m)
	}
	v.rankPlainPods(places)
}

// rankPlainPods ranks the pods that have no agent, after any that have.
func (v *view) rankPlainPods(places map[string]placement) {
	names := make([]string, 0, len(places))
	for name := range places {
		names = append(names, name)
	}
	slices.SortFunc(names, func(a, b string) int {
		x, y := places[a], places[b]
		return cmp.Or(cmp.Compare(x.order, y.order), cmp.Compare(x.role, y.role), cmp.Compare(x.index, y.index))
	})
	ranks := make(map[string]int, len(names))
	for rank, name := range names {
		if ranks[name] = rank; v.made != nil {
			ranks[name] += v.size()
		}
	}
	for _, m := range v.members {
		if !m.agent {
			m.rank = ranks[m.replica]
		}
	}
}

// current returns the newest pod of each replica, by rank.
func (v *view) current() []*member {
	var current []*member
	seen := map[[2]int]bool{}
	for _, m := range slices.Backward(v.members) {
		if key := [2]int{m.trial, m.rank}; !seen[key] && !m.gone {
			seen[key] = true
			current = append(current, m)
		}
	}
	slices.SortFunc(current, func(a, b *member) int { return cmp.Or(cmp.Compare(a.trial, b.trial), cmp.Compare(a.rank, b.rank)) })
	return current
}

func (v *view) where(test func(*member) bool) []*member {
	return slices.DeleteFunc(v.current(), func(m *member) bool { return !test(m) })
}

func (v *view) anyPod(test func(*member) bool) bool { return slices.ContainsFunc(v.members, test) }

func (m *member) state() corev1.ContainerState {
	for _, status := range m.Status.ContainerStatuses {
		if status.Name == m.container {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

func (m *member) ended() bool {
	return m.gone || m.state().Terminated != nil || m.Status.Phase == corev1.PodFailed || m.Status.Phase == corev1.PodSucceeded
}

func (m *member) running() bool { return !m.ended() && m.state().Running != nil }
func (m *member) pending() bool { return !m.ended() && !m.running() }
func (m *member) isChief() bool { return m.agent && m.rank == 0 }

// active reports whether the pod has started and its controller would still delete it, as it does a little past its container's end.
func (m *member) active() bool {
	return m.started() && !m.gone && m.Status.Phase != corev1.PodFailed && m.Status.Phase != corev1.PodSucceeded
}

// started reports whether the container ever ran, and so may have a log.
func (m *member) started() bool {
	state := m.state()
	return state.Running != nil || state.Terminated != nil && state.Terminated.StartedAt.Unix() > 0 ||
		slices.ContainsFunc(m.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == m.container && s.RestartCount > 0 })
}

// lastRecord returns the record that the agent left as its termination message, if any.
func (m *member) lastRecord() *jobdir.Record {
	end := m.state().Terminated
	if !m.agent || end == nil || !strings.HasPrefix(end.Message, `{"version":`) {
		return nil
	}
	record, err := jobdir.Decode[jobdir.Record](terminationLog, []byte(end.Message))
	if err != nil || record.Attempt < 1 {
		return nil
	}
	return record
}

// indexSet is the indexes of a Job that have ended, as its status lists them: "1,3-5".
type indexSet [][2]int

func parseIndexes(text string) (set indexSet) {
	for span := range strings.SplitSeq(text, ",") {
		from, to, ranged := strings.Cut(span, "-")
		if !ranged {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst == nil && errLast == nil {
			set = append(set, [2]int{first, last})
		}
	}
	return set
}

func (s indexSet) has(index int) bool {
	i, _ := slices.BinarySearchFunc(s, index, func(span [2]int, index int) int { return cmp.Compare(span[1], index) })
	return i < len(s) && s[i][0] <= index
}

// chiefOutcomes returns how the Job controller says that rank 0 of a trial has ended, or "" if it has not.
func (v *view) chiefOutcomes() func(trial int) job.State {
	var completed, failed indexSet
	if v.batch != nil && v.made != nil {
		completed, failed = parseIndexes(v.batch.Status.CompletedIndexes), parseIndexes(*cmp.Or(v.batch.Status.FailedIndexes, new("")))
	}
	return func(trial int) job.State {
		switch {
		case len(completed) > 0 && completed.has(max(trial, 0)*v.size()):
			return job.Succeeded
		case len(failed) > 0 && failed.has(max(trial, 0)*v.size()):
			return job.Failed
		}
		return ""
	}
}

func (v *view) podSelector() string {
	selector := v.kind.podSelector(v.object)
	if v.trial == noTrial || v.batch == nil {
		return selector
	}
	indexes := make([]string, v.size())
	for rank := range indexes {
		indexes[rank] = strconv.Itoa(v.trial*len(indexes) + rank)
	}
	return selector + "," + batchv1.JobCompletionIndexAnnotation + " in (" + strings.Join(indexes, ",") + ")"
}
