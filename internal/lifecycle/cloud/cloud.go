// Package cloud holds what the drivers of managed training services share. They keep a jobdir
// tree in a bucket, and read a running job's output from a log service. Beside the tree lie
//
//	agents/DIGEST/stint-agent   the agent, once for each build
//	secrets/ID/                 see PrivateFile
package cloud

import (
	"path"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

// SecretsDir holds a folder for each job with secrets. They lie apart, so that a bucket's policy can guard them and expire them.
const SecretsDir = "secrets"

// PlanFile returns the name of a job's plan in the tree.
func PlanFile(id string) string { return path.Join(jobdir.Job(id), jobdir.PlanFile) }

// PrivateFile returns the name of a job's secrets.
func PrivateFile(id string) string { return path.Join(SecretsDir, id, "job.json") }

// TrialPrivateFile returns the name of one trial's own copy of its sweep's secrets. See [plan.Site.ErasePrivateEarly].
func TrialPrivateFile(sweep, trial string) string {
	return path.Join(SecretsDir, sweep, "trial-"+trial+".json")
}
