package kinds

import (
	"encoding/json"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
)

// Object is a job's object, of any kind.
type Object struct {
	metav1.ObjectMeta
	Kind     Kind
	Resource kube.Resource
	// raw is its JSON. A batch Job has Batch instead.
	raw   json.RawMessage
	Batch *batchv1.Job
}

func NewObject(k Kind, r kube.Resource, raw json.RawMessage) (*Object, error) {
	if r == kube.Jobs {
		var batch batchv1.Job
		err := kube.DecodeBody(raw, &batch)
		return BatchObject(&batch), err
	}
	var head struct{ Metadata metav1.ObjectMeta }
	err := kube.DecodeBody(raw, &head)
	return &Object{ObjectMeta: head.Metadata, Kind: k, Resource: r, raw: raw}, err
}

func BatchObject(batch *batchv1.Job) *Object {
	return &Object{ObjectMeta: batch.ObjectMeta, Kind: batchJob{}, Resource: kube.Jobs, Batch: batch}
}

func (o *Object) decode(into any) error { return json.Unmarshal(o.raw, into) }

func (o *Object) Path() string { return o.Resource.Path(o.Namespace, o.Name) }

func (o *Object) OwnerReference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: o.Resource.APIVersion(), Kind: o.Resource.Kind, Name: o.Name, UID: o.UID}
}

// IsPart reports whether an object belongs to another job, as the Job of an MPIJob's launcher does.
func IsPart(o *Object) bool {
	if o.Batch != nil && o.Annotations[layout.AnnotationJob] == "" && o.Batch.Spec.Template.Annotations[layout.AnnotationFirstRank] != "" {
		return true
	}
	return slices.ContainsFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool {
		group, _, _ := strings.Cut(owner.APIVersion, "/")
		return owner.Kind != "CronJob" && (owner.Kind == "JobSet" || slices.ContainsFunc(all, func(k Kind) bool { return k.Info().group == group }))
	})
}
