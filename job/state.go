package job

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
	case s.Reason == ReasonError || s.Reason == ReasonHung:
		return 1
	}
	return ExitStint
}
