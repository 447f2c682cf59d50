package job

import "time"

// Defaults for what a Spec leaves out.
const (
	defaultGrace        = 30 * time.Second
	defaultStartTimeout = 10 * time.Minute
)

// GracePeriod returns Grace or its default.
func (s *Spec) GracePeriod() time.Duration {
	if s.Grace == nil {
		return defaultGrace
	}
	return s.Grace.Std()
}

// StartDeadline returns StartTimeout or its default.
func (s *Spec) StartDeadline() time.Duration {
	if s.StartTimeout == 0 {
		return defaultStartTimeout
	}
	return s.StartTimeout.Std()
}

// Retry says when a failed attempt is run again.
type Retry struct {
	// Backoff is the wait before the first retry. It doubles with each. The default is 1s.
	Backoff *Duration `json:"backoff,omitempty"`
	// MaxBackoff caps that wait. The default is 5m.
	MaxBackoff Duration `json:"maxBackoff,omitempty"`
	// Rules are tried in order and the first match decides. With no match the attempt is retried.
	Rules []RetryRule `json:"rules,omitempty"`
	// Disruptions is how many preemptions, lost nodes and hardware faults the job survives.
	// They do not count as retries. The default is 100.
	Disruptions *int `json:"disruptions,omitempty"`
	// Fresh starts each attempt from the snapshot alone. Without it, an attempt finds the folder as the last one left it.
	Fresh bool `json:"fresh,omitempty"`
}

// RetryRule matches a failed attempt that has one of ExitCodes and one of Reasons.
// An empty list matches anything.
type RetryRule struct {
	// Action is retry or stop.
	Action RetryAction `json:"action"`
	// ExitCodes are the exit codes to match.
	ExitCodes []int `json:"exitCodes,omitempty"`
	// Reasons are the reasons to match, such as OutOfMemory.
	Reasons []Reason `json:"reasons,omitempty"`
}

// RetryAction is what a RetryRule decides.
type RetryAction string

// The retry actions.
const (
	ActionRetry RetryAction = "retry"
	ActionStop  RetryAction = "stop"
)

// LogRule fails an attempt as Hung when its log does not show progress.
type LogRule struct {
	// Name is shown when the rule fires.
	Name string `json:"name,omitempty"`
	// Pattern is a regular expression that is tried on each line.
	Pattern string `json:"pattern"`
	// Within is how soon after the start the pattern must first appear.
	Within Duration `json:"within,omitempty"`
	// Every is how soon after each appearance it must appear again.
	Every Duration `json:"every,omitempty"`
	// Min is the least that the number in the pattern's first group may be.
	Min *float64 `json:"min,omitempty"`
	// Max is the most that the number in the pattern's first group may be.
	Max *float64 `json:"max,omitempty"`
	// Samples is how many numbers in a row must break Min or Max. The default is 1.
	Samples int `json:"samples,omitempty"`
	// Until is a regular expression that switches the rule off once it appears.
	Until string `json:"until,omitempty"`
}

// Notify says how to send a notification when a job has ended.
type Notify struct {
	// Command is a shell script. It gets the job as JSON on standard input.
	Command string `json:"command,omitempty"`
	// Webhook is a URL that takes a Slack message. It is handled as a secret.
	Webhook string `json:"webhook,omitempty"`
	// WebhookSecret names the variable in the submitter's environment that holds that URL.
	WebhookSecret string `json:"webhookSecret,omitempty"`
}
