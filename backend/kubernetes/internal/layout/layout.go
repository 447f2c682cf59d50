// Package layout defines what stint stores in a cluster: labels, annotations, keys, and paths in
// a pod. Every later release must be able to read it, so a change needs a new [Version].
package layout

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/protocol/marker"
	"github.com/stintml/stint/internal/protocol/stranded"
	"github.com/stintml/stint/job"
)

// Version is the version of the labels and annotations.
const Version = 1

const (
	Domain = "stintml.github.io/"

	LabelManagedBy = "app.kubernetes.io/managed-by"
	ManagedBy      = "stint"
	// LabelSubmission is on every object that one submit made. Its value is the prefix of their names.
	// It has a random part, so a later job with the same ID gets another prefix.
	LabelSubmission = marker.SubmissionLabel
	// LabelLeader marks the pod of rank 0, where the operator gives it no address.
	LabelLeader = Domain + "leader"
	// LabelPart marks objects that no job owns. Its value is one of those below.
	LabelPart   = Domain + "part"
	PartReceipt = "receipt"
	PartAgent   = "agent"
	PartHelper  = "helper"
	PartKeeper  = "keeper"

	// On a job's object.
	AnnotationJob          = Domain + "job"
	AnnotationSavedHistory = Domain + "ledger"
	AnnotationCancelled    = stranded.AnnotationCancelled
	AnnotationHeld         = Domain + "held"
	AnnotationErased       = Domain + "erased"
	AnnotationPulled       = Domain + "pulled"
	AnnotationPriority     = Domain + "priority"
	// AnnotationQueue keeps the queue of a job that is held in HoldQueue.
	AnnotationQueue = Domain + "queue"

	// On a receipt, which also gets a copy of the annotations above.
	// AnnotationSubmitting is there until that object has been created.
	AnnotationSubmitting = Domain + "submitting"
	// AnnotationSummary is the job's status, saved once the object is deleted and the final state has been read from storage.
	AnnotationSummary = Domain + "summary"

	// On a pod that runs the agent.
	AnnotationFirstRank = Domain + "first-rank"
	AnnotationContainer = "kubectl.kubernetes.io/default-container"

	// HoldQueue does not exist, so Kueue admits nothing from it. Moving a job
	// there holds it from the moment it is created, and needs no permission on Workloads.
	HoldQueue = "held-by-stint"
)

// ClaimLabel returns the label of the pods that mount a ReadWriteOnce claim.
func ClaimLabel(claim string) string { return "claim." + Domain + naming.Label(claim, 63) }

// maxObjectName leaves room for the suffixes that operators add to make a host name.
const maxObjectName = 36

// ObjectName returns the name of the object of the job with that ID.
func ObjectName(id string) string { return naming.Label(id, maxObjectName) }

// NewPrefix returns a prefix for a job whose object has that name.
func NewPrefix(name string) string { return name + "-" + naming.NewID()[:5] }

// NameOfPrefix returns the name that a prefix was made from.
func NameOfPrefix(prefix string) string { return prefix[:max(strings.LastIndexByte(prefix, '-'), 0)] }

// TrialKey returns the form of an annotation or key that applies to one trial.
func TrialKey(key string, trial int) string { return key + "." + strconv.Itoa(trial) }

// JobRecord is what the submitter stores about a job, and all that a list needs. It is kept in AnnotationJob.
type JobRecord struct {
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
	// Ephemeral says that the job has no Storage, so its files are in its pods. Output is where they are copied to, if anywhere.
	Ephemeral bool   `json:"ephemeral,omitempty"`
	Output    string `json:"output,omitempty"`
	// AgentsStay says that its agents may keep running after it has ended, to serve its files or its log.
	AgentsStay bool `json:"lingers,omitempty"`
	// Agents names the agents that its pods mount.
	Agents []string `json:"agents,omitempty"`
	// Private says that a Secret was made, which must be erased.
	Private bool `json:"private,omitempty"`
	// Staged says that the submit wrote to Storage.
	Staged bool `json:"staged,omitempty"`
	// OperatorLed says that an operator, and not rank 0, keeps the replicas together.
	OperatorLed bool `json:"unled,omitempty"`
}

// ReadJobRecord returns nil for an object that was not made from a stint spec.
func ReadJobRecord(o *metav1.ObjectMeta) (*JobRecord, error) {
	text, ok := o.Annotations[AnnotationJob]
	if !ok {
		return nil, nil
	}
	d := new(JobRecord)
	what := "the annotation " + AnnotationJob + " of " + o.Name
	if err := Decode(what, text, d); err != nil {
		return nil, err
	}
	if d.Trials < 0 || d.Trials > job.MaxTrials {
		return nil, damaged(what)
	}
	return d, nil
}

// Decode reads JSON that has a version. A newer one gives [job.ErrUnsupported], whatever else it holds.
func Decode(what, text string, into any) error {
	var head struct{ Version int }
	if json.Unmarshal([]byte(text), &head) == nil && head.Version > Version {
		return job.Errorf(job.ErrUnsupported, "%s has version %d and this stint reads up to %d: upgrade stint", what, head.Version, Version)
	}
	if head.Version < 1 || json.Unmarshal([]byte(text), into) != nil {
		return damaged(what)
	}
	return nil
}

func damaged(what string) error {
	return job.Errorf(job.ErrInvalid, "%s is damaged: delete that object with kubectl", what)
}

// ReplicasWith returns the job's number of replicas when it has that many workers.
func (d *JobRecord) ReplicasWith(workers int) int {
	for _, role := range d.Roles {
		if role.Name != job.RoleWorker {
			workers += role.Count
		}
	}
	return workers
}

// Cancellation is the value of AnnotationCancelled.
type Cancellation struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason,omitempty"`
	// Running lists the trials of a sweep that still had a running pod once new pods were told to stop, as 1-3,7.
	// It is nil until that is known.
	Running *string `json:"running,omitempty"`
}

// A receipt is a ConfigMap whose name is its job's prefix and ReceiptSuffix. It holds a [Receipt]
// under KeyReceipt, and a copy of the data in the job's own ConfigMap.
const (
	ReceiptSuffix = "-receipt"
	KeyReceipt    = "receipt.json"
)

// ReceiptPath returns the address of a job's receipt.
func ReceiptPath(namespace, prefix string) string {
	return kube.ConfigMaps.Path(namespace, prefix+ReceiptSuffix)
}

// Receipt says where a job keeps its files. The job does not own it, so it is
// still there when a time to live or kubectl has deleted the job. Storage alone
// could not tell which jobs are this namespace's, since other clusters may share it.
type Receipt struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Kind    string `json:"kind"`
	Trials  int    `json:"trials,omitempty"`
	Storage string `json:"storage"`
	// Pod holds what a helper pod takes from the job's Spec, where Storage is a claim.
	Pod job.Spec `json:"pod,omitzero"`
}

// ReadReceipt returns what a receipt holds.
func ReadReceipt(o *corev1.ConfigMap) (*Receipt, error) {
	r := new(Receipt)
	what := "the ConfigMap " + o.Name
	if err := Decode(what, o.Data[KeyReceipt], r); err != nil {
		return nil, err
	}
	location, _ := ParseStorage(r.Storage) // a malformed one has no URI
	// The ID names the folder that a delete removes, so it must be that of the receipt's own job.
	ownID := job.ValidID(r.ID) && strings.HasPrefix(o.Name, ObjectName(r.ID)+"-")
	if location.URI == "" || r.Trials < 0 || r.Trials > job.MaxTrials || !ownID {
		return nil, damaged(what)
	}
	return r, nil
}
