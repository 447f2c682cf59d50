package kubernetes

import (
	"encoding/json"
	"strconv"

	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/job"
)

// formatVersion is the version of the labels and annotations.
const formatVersion = 1

const (
	domain = "stintml.github.io/"

	labelManagedBy = "app.kubernetes.io/managed-by"
	managedBy      = "stint"
	// labelSubmission is on all that one submit made, and is the stem of their names.
	// A second job with the same ID gets another.
	labelSubmission = domain + "submission"
	// labelPart marks what is no job's: partAgent or partHelper.
	labelPart  = domain + "part"
	partAgent  = "agent"
	partHelper = "helper"

	// On a job's object.
	annotationJob       = domain + "job"
	annotationLedger    = domain + "ledger"
	annotationCancelled = domain + "cancelled"
	annotationHeld      = domain + "held"
	annotationErased    = domain + "erased"
	annotationPulled    = domain + "pulled"
	annotationPriority  = domain + "priority"
	// annotationQueue keeps the queue of a job that is parked in parkingQueue.
	annotationQueue = domain + "queue"

	// On a pod that runs the agent.
	annotationFirstRank = domain + "first-rank"
	annotationContainer = "kubectl.kubernetes.io/default-container"

	labelQueue         = kueueGroup + "/queue-name"
	labelPriorityClass = kueueGroup + "/priority-class"
	kueueGroup         = "kueue.x-k8s.io"
	// parkingQueue does not exist, so Kueue admits nothing from it. Moving a job
	// there holds it from the moment it is created, and needs no right over Workloads.
	parkingQueue = "held-by-stint"
)

// maxObjectName leaves room for the suffixes that operators add to make a host name.
const maxObjectName = 36

func objectName(id string) string { return naming.Label(id, maxObjectName) }

// trialKey returns the annotation that says of one trial what key says of a job.
func trialKey(key string, trial int) string { return key + "." + strconv.Itoa(trial) }

// description is what a list needs to know of a job that stint made. It is kept in annotationJob.
type description struct {
	Version int               `json:"version"`
	ID      string            `json:"id"`
	Name    string            `json:"name"`
	Labels  map[string]string `json:"labels,omitempty"`
	// Created is finer than the object's own time, so that jobs keep their order.
	Created int64 `json:"created"`
	// Roles holds only names and counts.
	Roles   []job.Role `json:"roles,omitempty"`
	Nodes   job.Nodes  `json:"nodes,omitzero"`
	GPUs    int        `json:"gpus,omitempty"`
	Trials  int        `json:"trials,omitempty"`
	Storage string     `json:"storage,omitempty"`
	// Agents names the agents that its pods mount.
	Agents []string `json:"agents,omitempty"`
	// Private says that a Secret was made, which must be erased.
	Private bool `json:"private,omitempty"`
	// Staged says that the submit wrote to Storage.
	Staged bool `json:"staged,omitempty"`
	// Unled says that an operator, and not rank 0, keeps the replicas together.
	Unled bool `json:"unled,omitempty"`
}

// describe returns nil for an object that others made.
func describe(o *object) (*description, error) {
	text, ok := o.Annotations[annotationJob]
	if !ok {
		return nil, nil
	}
	d := new(description)
	err := json.Unmarshal([]byte(text), d)
	if d.Version > formatVersion {
		return nil, job.Errorf(job.ErrUnsupported, "job %s has version %d and this stint reads up to %d: upgrade stint", o.Name, d.Version, formatVersion)
	}
	if err != nil || d.Trials < 0 || d.Trials > job.MaxTrials {
		return nil, job.Errorf(job.ErrInvalid, "job %s has a damaged annotation %s", o.Name, annotationJob)
	}
	return d, nil
}

// shape returns a Spec that knows only the job's replicas.
func (d *description) shape() *job.Spec { return &job.Spec{Roles: d.Roles, Nodes: d.Nodes} }
