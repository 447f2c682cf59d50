package kinds

import (
	"encoding/json"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/job"
)

// Object is a job's object, of any kind.
type Object struct {
	metav1.ObjectMeta
	Kind     Kind
	Resource kube.Resource
	// raw is its JSON. A batch Job has Batch instead.
	raw   json.RawMessage
	Batch *batchv1.Job
	// Receipt is set in the stand-in for an object that was deleted.
	Receipt *layout.Receipt
}

// DeletedObject makes a receipt stand in for its job's deleted object. Patches to it go to the receipt.
func DeletedObject(meta metav1.ObjectMeta, receipt *layout.Receipt) (*Object, error) {
	k, err := Named(receipt.Kind)
	if err != nil {
		return nil, err
	}
	// The receipt's own fields say which files are the job's. Receipts of early releases have no job record.
	d, err := layout.ReadJobRecord(&meta)
	if err != nil {
		return nil, err
	}
	if d == nil {
		d = &layout.JobRecord{Version: layout.Version, Name: receipt.ID, Created: meta.CreationTimestamp.UnixMicro()}
	}
	d.ID = receipt.ID
	d.Trials = receipt.Trials
	d.Storage = receipt.Storage
	text, _ := json.Marshal(d) // plain data
	meta.Annotations = merge.Maps(meta.Annotations, map[string]string{layout.AnnotationJob: string(text)})
	meta.Name = layout.ObjectName(receipt.ID)
	return &Object{ObjectMeta: meta, Kind: k, Resource: kube.ConfigMaps, Receipt: receipt}, nil
}

func (o *Object) Deleted() bool { return o.Receipt != nil }

// NewObject reads an object of a resource that serves a kind.
func NewObject(r kube.Resource, raw json.RawMessage) (*Object, error) {
	if r == kube.Jobs {
		var batch batchv1.Job
		err := kube.DecodeBody(raw, &batch)
		return BatchObject(&batch), err
	}
	var head struct{ Metadata metav1.ObjectMeta }
	err := kube.DecodeBody(raw, &head)
	return &Object{ObjectMeta: head.Metadata, Kind: Of(r), Resource: r, raw: raw}, err
}

func BatchObject(batch *batchv1.Job) *Object {
	return &Object{ObjectMeta: batch.ObjectMeta, Kind: batchJob{}, Resource: kube.Jobs, Batch: batch}
}

func (o *Object) decode(into any) error { return json.Unmarshal(o.raw, into) }

// Prefix returns the start of the names of all that was made for the job. It is empty if stint did not submit the job.
func (o *Object) Prefix() string { return o.Labels[layout.LabelSubmission] }

func (o *Object) ReceiptPath() string { return layout.ReceiptPath(o.Namespace, o.Prefix()) }

func (o *Object) Path() string {
	if o.Deleted() {
		return o.ReceiptPath()
	}
	return o.Resource.Path(o.Namespace, o.Name)
}

func (o *Object) OwnerReference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: o.Resource.APIVersion(), Kind: o.Resource.Kind, Name: o.Name, UID: o.UID}
}

func (o *Object) controllerReference() metav1.OwnerReference {
	owner := o.OwnerReference()
	owner.Controller = new(true)
	return owner
}

// IsOwnedByJob reports whether an object is no job in its own right, such as the Job of an MPIJob's launcher or of a helper pod.
func IsOwnedByJob(o *Object) bool {
	if o.Batch != nil && o.Annotations[layout.AnnotationJob] == "" && o.Batch.Spec.Template.Annotations[layout.AnnotationFirstRank] != "" {
		return true
	}
	if o.Labels[layout.LabelPart] == layout.PartHelper {
		return true
	}
	return slices.ContainsFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool {
		group, _, _ := strings.Cut(owner.APIVersion, "/")
		knownGroup := slices.ContainsFunc(all, func(k Kind) bool { return k.Info().group == group })
		isJob := knownGroup && owner.Kind != "CronJob"
		return isJob || owner.Kind == "JobSet"
	})
}

// IsPrerequisite reports whether a job's admission depends on one of its children, as a TrainJob's does on its runtime.
func IsPrerequisite(child render.Manifest) bool { return child.Resource.Group == trainerGroup }

// CheckQueued takes an object as the server admitted it, and fails if it names a queue but Kueue did not suspend it.
func CheckQueued(o *Object, queue string) error {
	if o.Kind.Info().asksKueue {
		return nil
	}
	if p, err := o.Kind.Read(o); err != nil || p.Suspended || queue == "" {
		return err
	}
	return job.Errorf(job.ErrUnsupported,
		"Kueue does not manage a %s in namespace %s, so the job would bypass queue %s: have the kind added to Kueue's integrations, or submit with no queue",
		o.Resource.Kind, o.Namespace, queue)
}
