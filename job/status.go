package job

import (
	"slices"
	"strings"
	"time"
)

// Status is what is known of a job at one moment.
type Status struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Target string `json:"target"`
	// Kind is "job", or the operator's kind on Kubernetes.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	State     State  `json:"state"`
	Reason    Reason `json:"reason"`
	Message   string `json:"message"`
	// ExitCode is the command's own, 128+N for signal N. It is nil until there is one.
	ExitCode *int `json:"exitCode"`
	// Attempt is the number of the latest attempt, from 1. It is 0 before the first.
	Attempt    int               `json:"attempt"`
	Priority   int               `json:"priority"`
	Queue      string            `json:"queue"`
	Labels     map[string]string `json:"labels"`
	CreatedAt  time.Time         `json:"createdAt"`
	StartedAt  *time.Time        `json:"startedAt"`
	FinishedAt *time.Time        `json:"finishedAt"`
	// Replicas are those of the latest attempt, by rank.
	Replicas []Replica `json:"replicas"`

	Share string `json:"share,omitempty"`
	// GPUs is how many the job asks for over all its replicas.
	GPUs int `json:"gpus,omitempty"`
	// BackendID is the backend's own name for the job.
	BackendID string `json:"backendId,omitempty"`
	// Foreign marks a job that stint did not submit.
	Foreign bool `json:"foreign,omitempty"`
	// Unconfirmed is set when the backend could not confirm State, which is then only what the
	// job's own records show. It says why. Nothing of such a job is pruned or erased.
	Unconfirmed *Cause `json:"unconfirmed,omitempty"`
	// Unpulled marks an ended job that left results or checkpoints, until they have all been fetched.
	Unpulled bool `json:"unpulled,omitempty"`
	// Ephemeral marks a job on a target with no storage. Once it, or one of its trials,
	// has ended, it holds its nodes until all its files have been pulled, and then they are gone.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Sweep is set for a sweep, and Params for one of its trials.
	Sweep  *SweepStatus      `json:"sweep,omitempty"`
	Params map[string]string `json:"params,omitempty"`

	// A list may leave out the fields from here on.

	Spec     *Spec     `json:"spec,omitempty"`
	Code     *Code     `json:"code,omitempty"`
	Attempts []Attempt `json:"attempts,omitempty"`
	Events   []Event   `json:"events,omitempty"`
	// Warnings are problems that arose without failing the job, such as a Keep that matched nothing.
	Warnings []string `json:"warnings,omitempty"`
	// Metrics holds the latest value of each training curve.
	Metrics map[string]float64 `json:"metrics,omitempty"`
	// MetricRanges holds the lowest and highest value of each curve, over all attempts.
	// A curve that is here and not in Metrics ended as NaN or infinite.
	MetricRanges map[string]Range `json:"metricRanges,omitempty"`
	Model        *ModelVersion    `json:"model,omitempty"`
	Links        []Link           `json:"links,omitempty"`
}

// Replica is one node's part in an attempt.
type Replica struct {
	Name     string `json:"name"`
	Role     string `json:"role"`
	Rank     int    `json:"rank"`
	State    State  `json:"state"`
	Node     string `json:"node"`
	ExitCode *int   `json:"exitCode"`
	Reason   Reason `json:"reason,omitempty"`
	// GPUs identifies the devices that it holds, where the backend tells.
	GPUs []string `json:"gpus,omitempty"`
	// Ports maps the services that it runs, such as tensorboard, to their ports.
	Ports map[string]int `json:"ports,omitempty"`
}

// Attempt is one try at running a job.
type Attempt struct {
	Number     int        `json:"number"`
	State      State      `json:"state"`
	Reason     Reason     `json:"reason,omitempty"`
	Message    string     `json:"message,omitempty"`
	ExitCode   *int       `json:"exitCode"`
	StartedAt  *time.Time `json:"startedAt"`
	FinishedAt *time.Time `json:"finishedAt"`
	// FirstFailure names the replica that failed first.
	FirstFailure string    `json:"firstFailure,omitempty"`
	Replicas     []Replica `json:"replicas,omitempty"`
}

// Event is something that happened to a job.
type Event struct {
	Time    time.Time `json:"time"`
	Reason  string    `json:"reason"`
	Message string    `json:"message,omitempty"`
}

// ModelVersion is a version that a job registered with MLflow.
type ModelVersion struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	URL     string `json:"url,omitempty"`
}

// Link is a web page about a job, such as the backend's console.
type Link struct {
	Name string `json:"name"`
	URL  string `json:"url"`
}

// Filter selects jobs. Its zero value selects all, with a sweep as one job.
type Filter struct {
	IDPrefix string
	Name     string
	// States selects jobs in any of these.
	States []State
	// Labels selects jobs that have all of these.
	Labels map[string]string
	Queue  string
	Kind   string
	// Since selects jobs created at or after it.
	Since time.Time
	// TrialsOf selects the trials of this sweep, in order, in place of jobs.
	TrialsOf      string
	AllNamespaces bool
	// Limit keeps only the newest. 0 keeps all.
	Limit int
}

// Matches reports whether s passes the conditions that a Status alone can answer.
func (f Filter) Matches(s *Status) bool {
	for k, want := range f.Labels {
		if got, ok := s.Labels[k]; !ok || got != want {
			return false
		}
	}
	return strings.HasPrefix(s.ID, f.IDPrefix) &&
		(f.Name == "" || s.Name == f.Name) &&
		(len(f.States) == 0 || slices.Contains(f.States, s.State)) &&
		(f.Queue == "" || s.Queue == f.Queue) &&
		(f.Kind == "" || strings.EqualFold(s.Kind, f.Kind)) &&
		!s.CreatedAt.Before(f.Since)
}
