// Package cloud holds what the drivers of managed training services share. They keep a jobdir
// tree in a bucket, and read a running job's output from a log service. Beside the tree lie
//
//	agents/DIGEST/stint-agent   the agent, once for each build
//	secrets/ID.json             see PrivateFile
package cloud

import (
	"path"

	"github.com/stintml/stint/internal/jobdir"
)

// SecretsDir holds each [PrivateFile].
const SecretsDir = "secrets"

// PlanFile returns the name of a job's plan in the tree.
func PlanFile(id string) string { return path.Join(jobdir.Job(id), jobdir.PlanFile) }

// PrivateFile returns the name of a job's secrets. They have a folder of their
// own, so that a bucket's policy can guard them and expire them.
func PrivateFile(id string) string { return path.Join(SecretsDir, id+".json") }
