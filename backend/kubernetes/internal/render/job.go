// Package render turns a request into what every kind of job is made of: pod templates,
// the plan, Secrets and a Service. It makes no request.
package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/limitrange"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Job holds a request and the objects that have been rendered for it so far.
type Job struct {
	Request *driver.Request
	Spec    *job.Spec
	// Options is the Spec's kubernetes section, or an empty one.
	Options  job.Kubernetes
	target   Target
	KindName string
	// Resource has the version in which the cluster serves the kind.
	Resource kube.Resource
	// Name is that of the job's object. The names of its children start with Prefix.
	Namespace, Name, Prefix string
	// Queue is the Kueue queue. A kind with queues of its own takes it and clears it.
	Queue     string
	Suspended bool
	// Plan is encoded after the kind has rendered.
	Plan *plan.Plan

	PriorityClass string
	// Restricted says that the namespace forbids root.
	Restricted bool
	// Limits are the namespace's LimitRanges, if the user may read them.
	Limits   limitrange.Ranges
	Sidecars Sidecars
	Agents   []*agentparts.Agent
	// LimitsDisk says that the namespace refuses a request for disk space that has no limit of its own.
	LimitsDisk bool
	// OneNodeClaims are the job's ReadWriteOnce claims.
	OneNodeClaims []string
	// NeedsKeeper says that the job gets a [Job.Keeper].
	NeedsKeeper bool
	// codeSecrets names the Secrets that carry the code.
	codeSecrets []string
	// InlineSize is how many bytes those Secrets hold.
	InlineSize int
	// NeedsReceipt says that the job gets a [layout.Receipt].
	NeedsReceipt bool
	// Uploads are the bundles that go through storage.
	Uploads []driver.Bundle
	created time.Time
	// Children are created before the job's object, and Dependents after it. It owns both.
	// The Body of a dependent is a [metav1.Object].
	Children, Dependents []Manifest
}

// Target is what a target's settings bring to a job.
type Target struct {
	Name, Namespace, Queue string
	Storage                layout.Location
	// S3 is how pods reach a bucket, and S3Secret names the Secret with their keys.
	S3        plan.S3
	S3Secret  string
	GPUTypes  map[string]GPUType
	RunAsUser int64
}

// New begins a job of the named kind.
func New(req *driver.Request, target Target, kindName string) (*Job, error) {
	spec := &req.Spec
	r := &Job{
		Request: req, Spec: spec, target: target, KindName: kindName, Resource: kube.Jobs, created: time.Now(),
		Namespace: target.Namespace, Name: layout.ObjectName(spec.ID), Queue: spec.Queue, Options: *cmp.Or(spec.Kubernetes, &job.Kubernetes{}),
	}
	r.Prefix = layout.NewPrefix(r.Name)
	r.PriorityClass = r.Options.WorkloadPriorityClass
	for _, role := range spec.ResolvedRoles() {
		name := role.Resources.GPUType
		gpu, known := target.GPUTypes[name]
		if !known && name != "" {
			names := strings.Join(slices.Sorted(maps.Keys(target.GPUTypes)), ", ")
			return nil, job.Errorf(job.ErrInvalid,
				"this target does not know the GPU type %q (it has %s): add it under gpuTypes with a queue, nodeSelector or tolerations", name, cmp.Or(names, "none"))
		}
		if gpu.Queue != "" && r.Queue == target.Queue {
			r.Queue = gpu.Queue
		}
	}
	r.Plan = &plan.Plan{Spec: *spec, Code: req.Code, Target: target.Name, Site: plan.Site{
		Root:           layout.RootDir,
		S3:             target.S3,
		Platform:       plan.Kubernetes,
		FramedLog:      true,
		TerminationLog: layout.TerminationLog,
		RetryInPlace:   true,
		Notifies:       true,
	}}
	if len(req.Secrets) > 0 {
		r.Plan.Site.PrivateFile = layout.PrivateFile
	}
	return r, nil
}

// HoldsFiles reports whether the job's pods will have files that no storage keeps.
func (r *Job) HoldsFiles() bool { return r.Plan.Site.Ephemeral && !r.Spec.NoResults }

// ChildMeta returns the metadata of an object that is made for the job, named Prefix+suffix.
func (r *Job) ChildMeta(suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: r.Prefix + suffix, Namespace: r.Namespace,
		Labels: merge.Maps(SiteMeta(job.Kubernetes{Labels: r.Options.Labels}).Labels, map[string]string{layout.LabelManagedBy: layout.ManagedBy, layout.LabelSubmission: r.Prefix}),
	}
}

// AddChild adds an object, with metadata from ChildMeta, that goes when the job goes.
func (r *Job) AddChild(res kube.Resource, body any) {
	r.Children = append(r.Children, Manifest{Resource: res, Body: body})
}

// podMeta returns the user's labels and annotations together with those that mark the job's pods.
func (r *Job) podMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Labels:      merge.Maps(r.Options.Labels, r.ChildMeta("").Labels),
		Annotations: merge.Maps(r.Options.Annotations),
	}
}

// ObjectMeta returns the metadata of the job's object.
func (r *Job) ObjectMeta() metav1.ObjectMeta {
	meta := r.podMeta()
	meta.Name = r.Name
	meta.Namespace = r.Namespace
	meta.Annotations[layout.AnnotationJob] = r.jobRecord()
	if r.Spec.Priority != nil {
		meta.Annotations[layout.AnnotationPriority] = strconv.Itoa(*r.Spec.Priority)
	}
	if r.PriorityClass != "" {
		meta.Labels[kueue.LabelPriorityClass] = r.PriorityClass
	}
	if r.Queue != "" {
		meta.Labels[kueue.LabelQueue] = r.Queue
	}
	if r.Spec.Hold {
		meta.Annotations[layout.AnnotationHeld] = "true"
		if r.Queue != "" {
			meta.Labels[kueue.LabelQueue] = layout.HoldQueue
			meta.Annotations[layout.AnnotationQueue] = r.Queue
		}
	}
	return meta
}

// jobRecord returns the value of layout.AnnotationJob.
func (r *Job) jobRecord() string {
	d := layout.JobRecord{
		Version: layout.Version, ID: r.Spec.ID, Name: r.Spec.Name, Labels: r.Spec.Labels, Created: r.created.UnixMicro(),
		GPUs: r.Spec.TotalGPUs(), Storage: r.target.Storage.URI, Private: len(r.Request.Secrets) > 0, Staged: len(r.Uploads) > 0, OperatorLed: r.Plan.Site.Operator,
		Trials: r.Spec.Sweep.Len(), Ephemeral: r.HoldsFiles(), AgentsStay: r.HoldsFiles() || r.Plan.Site.Attached,
	}
	if d.Ephemeral {
		d.Output = r.Spec.Output
	}
	if r.Spec.Nodes.Elastic() {
		d.Nodes = r.Spec.Nodes
	}
	for _, role := range r.Spec.ResolvedRoles() {
		d.Roles = append(d.Roles, job.Role{Name: role.Name, Count: role.Count})
	}
	for _, agent := range r.Agents {
		d.Agents = append(d.Agents, agent.Name)
	}
	text, _ := json.Marshal(d) // plain data
	return string(text)
}

// TTLSeconds returns kubernetes.ttl, if it is set.
func (r *Job) TTLSeconds() *int32 {
	if r.Options.TTL == nil {
		return nil
	}
	return new(int32(min(r.Options.TTL.Std().Seconds(), 1<<31-1)))
}

// GPUType is what --gpu-type stands for on a target.
type GPUType struct {
	Queue        string                     `json:"queue,omitempty"`
	Resource     string                     `json:"resource,omitempty"`
	NodeSelector map[string]string          `json:"nodeSelector,omitempty"`
	Tolerations  []job.KubernetesToleration `json:"tolerations,omitempty"`
}

// Refuse says what a kind cannot do.
func (r *Job) Refuse(format string, args ...any) error {
	return job.Errorf(job.ErrUnsupported, "kind %s %s", r.KindName, fmt.Sprintf(format, args...))
}

// Manifest is an object to create.
type Manifest struct {
	Resource kube.Resource
	// Body encodes to JSON. Its APIVersion and kind are filled in.
	Body any
	// Unowned says that the object stays when the cluster deletes the job.
	Unowned bool
}

// MarshalJSON returns the object with its type, and without the empty fields that typed objects have.
func (m Manifest) MarshalJSON() ([]byte, error) {
	data, err := json.Marshal(m.Body)
	var object map[string]json.RawMessage
	if err == nil {
		err = json.Unmarshal(data, &object)
	}
	if err != nil {
		return nil, err
	}
	delete(object, "status")
	object["apiVersion"], _ = json.Marshal(m.Resource.APIVersion())
	object["kind"], _ = json.Marshal(m.Resource.Kind)
	return json.Marshal(object)
}

func (m Manifest) Meta() metav1.ObjectMeta {
	var head struct{ Metadata metav1.ObjectMeta }
	data, _ := json.Marshal(m.Body) // creating it will report a fault
	_ = json.Unmarshal(data, &head)
	return head.Metadata
}
