package plan

import "strings"

// Private is the part of a job that only its agents may read. It has the version of its plan.
type Private struct {
	// Environ, when set, is the environment that the job starts from in place of the agent's own.
	Environ []string `json:"environ,omitempty"`
	// Secrets are added to the job's environment, except those named with [ReservedPrefix].
	Secrets map[string]string `json:"secrets,omitempty"`
}

// AddSecrets adds to env the secrets that are meant for the job's own commands.
func (p Private) AddSecrets(env map[string]string) {
	for name, value := range p.Secrets {
		if !strings.HasPrefix(name, ReservedPrefix) {
			env[name] = value
		}
	}
}

// Secrets that are for stint and not for the job's command.
const (
	ReservedPrefix = "STINT_"
	// KeySecret is the random key with which the agents of one job authenticate each other.
	KeySecret = "STINT_JOB_KEY"
	// WebhookSecret is the URL that a notification is posted to.
	WebhookSecret = "STINT_NOTIFY_WEBHOOK"
)

// Exit codes by which an agent asks its backend to restart it. Otherwise it exits with the code that `stint run` would. If
// the job itself exits with one of these, the agent exits with 1, and the record has the job's code.
const (
	// ExitDisrupted follows a preemption, or the loss of a peer.
	ExitDisrupted = 213
	// ExitRetry follows a failure that the retry policy wants tried again.
	ExitRetry = 214
)
