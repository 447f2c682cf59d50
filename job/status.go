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
	// QuotaShare repeats Share if that is a quota share, whose capacity others may borrow.
	QuotaShare string `json:"quotaShare,omitempty"`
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
	// Environment is what the latest attempt ran with. A sweep has none, but each of its trials does.
	Environment *Environment `json:"environment,omitempty"`
	// TimeSpent says where the job's time went.
	TimeSpent *TimeSpent `json:"timeSpent,omitempty"`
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
	// Progress is set for a job with [Spec.UntilDone].
	Progress Progress `json:"progress,omitzero"`
	// FirstFailure names the replica that failed first.
	FirstFailure string `json:"firstFailure,omitempty"`
	// Fault is set if a GPU failed. The reason is NodeFault, unless the fault has followed the job from place to place.
	Fault    *Fault    `json:"fault,omitempty"`
	Replicas []Replica `json:"replicas,omitempty"`
	Timing   Timing    `json:"timing,omitzero"`
}

// Progress says whether an attempt took a job further than any earlier one did.
type Progress struct {
	Made bool `json:"made,omitempty"`
	// Assumed means that the signs conflict, and Made is the benefit of the doubt.
	Assumed bool `json:"assumed,omitempty"`
	// Signs says in words what stint saw.
	Signs string `json:"signs,omitempty"`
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
	// Share and QuotaShare are refused by a target that has no such shares.
	Share      string
	QuotaShare string
	// Since selects jobs created at or after it.
	Since time.Time
	// Before, unless it is zero, selects jobs created before it.
	Before time.Time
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
		(f.Share == "" || s.Share == f.Share) &&
		(f.QuotaShare == "" || s.QuotaShare == f.QuotaShare) &&
		(f.Before.IsZero() || s.CreatedAt.Before(f.Before)) &&
		!s.CreatedAt.Before(f.Since)
}

// State is where a job or a replica is in its life.
type State string

// The states.
const (
	Queued    State = "queued"
	Held      State = "held"
	Starting  State = "starting"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
	// Skipped is a job whose dependency did not succeed.
	Skipped State = "skipped"
	// Unknown is a job that is over and left no record of how it ended.
	Unknown State = "unknown"
)

// States lists every State, in the order of a job's life.
func States() []State {
	return []State{Queued, Held, Starting, Running, Succeeded, Failed, Cancelled, Skipped, Unknown}
}

// Final reports whether the job has ended. A job that will be retried has not.
func (s State) Final() bool {
	return s == Succeeded || s == Failed || s == Cancelled || s == Skipped || s == Unknown
}

// Reason is one word for why a job is in its state. A backend may use others than those named here.
type Reason string

// Reasons for the end of an attempt.
const (
	// ReasonError is a command that exited with a code other than 0.
	ReasonError Reason = "Error"
	// ReasonCannotStart is a command that was not found (127) or not executable (126).
	ReasonCannotStart Reason = "CannotStart"
	// ReasonSetupFailed is a failure to prepare the code, inputs or environment.
	ReasonSetupFailed Reason = "SetupFailed"
	// ReasonSaveFailed is a command that succeeded, but whose results could not be saved.
	ReasonSaveFailed Reason = "SaveFailed"
	// ReasonStartTimeout is a job whose replicas did not all start in time.
	ReasonStartTimeout Reason = "StartTimeout"
	ReasonTimedOut     Reason = "TimedOut"
	ReasonHung         Reason = "Hung"
	ReasonOutOfMemory  Reason = "OutOfMemory"
	ReasonPreempted    Reason = "Preempted"
	// ReasonDiskFull is a job that the backend ended for writing more than its limit.
	ReasonDiskFull Reason = "DiskFull"
	// ReasonNodeFault is an attempt that its hardware failed. The next one avoids the node or, locally, the GPU.
	ReasonNodeFault Reason = "NodeFault"
	// ReasonLost is an attempt whose agent or node went away.
	ReasonLost      Reason = "Lost"
	ReasonCancelled Reason = "Cancelled"
	// ReasonStopped is a replica that stint stopped because another one decided the attempt.
	ReasonStopped          Reason = "Stopped"
	ReasonDependencyFailed Reason = "DependencyFailed"
)

// Reasons for a wait, in a [Cause].
const (
	ReasonHeld Reason = "Held"
	// ReasonQueued is a job that waits its turn, where no more is known.
	ReasonQueued Reason = "Queued"
	// ReasonDependency is a job that runs after another.
	ReasonDependency Reason = "Dependency"
	// ReasonQuota is a limit of the job's queue or account.
	ReasonQuota Reason = "Quota"
	// ReasonResources is a job for which the machines have no room now.
	ReasonResources Reason = "Resources"
	// ReasonCannotFit is a job for which they never will.
	ReasonCannotFit Reason = "CannotFit"
	// ReasonMaxParallel is a trial whose sweep runs as many as it may.
	ReasonMaxParallel Reason = "MaxParallel"
	// ReasonStarting is a job whose nodes are being made ready.
	ReasonStarting Reason = "Starting"
	// ReasonNodeLost is a job that has not ended, and has a replica on a node that cannot be reached.
	ReasonNodeLost Reason = "NodeLost"
)

// Reasons why a state is not confirmed, in [Status.Unconfirmed].
const (
	// ReasonUnreachable is a scheduler that does not answer.
	ReasonUnreachable Reason = "Unreachable"
	// ReasonOtherCluster is a job that was submitted to another cluster with the same storage.
	ReasonOtherCluster Reason = "OtherCluster"
	// ReasonUnknownCluster is a job that this cluster does not have, and that did not record its own.
	ReasonUnknownCluster Reason = "UnknownCluster"
)

// Exit codes that stand for something other than the job's own.
const (
	ExitTimedOut  = 124
	ExitStint     = 125
	ExitCancelled = 130
)

// ExitStatus returns the code that `stint run` and `stint wait` exit with for an ended job.
func (s *Status) ExitStatus() int {
	switch {
	case s.State == Succeeded:
		return 0
	case s.State == Cancelled || s.State == Skipped:
		return ExitCancelled
	case s.State != Failed:
		return ExitStint
	case s.Reason == ReasonTimedOut:
		return ExitTimedOut
	case s.ExitCode != nil && *s.ExitCode > 0 && *s.ExitCode < 256:
		return *s.ExitCode
	case s.Reason == ReasonError || s.Reason == ReasonHung || s.Reason == ReasonNodeFault:
		return 1
	}
	return ExitStint
}
