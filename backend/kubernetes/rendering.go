package kubernetes

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// linger is how long a pod with no storage waits for its results to be collected.
const linger = 30 * time.Minute

// rendering is a request on its way to becoming objects.
type rendering struct {
	request *driver.Request
	spec    *job.Spec
	// options is the Spec's kubernetes section, or an empty one.
	options  job.Kubernetes
	settings settings
	kind     kind
	// resource has the version in which the cluster serves the kind.
	resource resource
	// name is that of the job's object. The names of its children start with stem.
	namespace, name, stem string
	// queue is the Kueue queue. A kind with queues of its own takes it and clears it.
	queue     string
	suspended bool
	// plan is encoded after the kind has rendered.
	plan *plan.Plan

	storage       location
	priorityClass string
	// restricted says that the namespace forbids root.
	restricted bool
	agents     []*agentParts
	// codeSecrets names the Secrets that carry the code.
	codeSecrets []string
	// uploads are the bundles that go through storage instead.
	uploads []driver.Bundle
	// staged is that storage, once the upload has begun.
	staged  storage.Store
	created time.Time
	// children are created before the job's object, and dependents after it. It owns both.
	children, dependents []manifest
}

// manifest is an object to create.
type manifest struct {
	resource resource
	// body encodes to JSON. Its apiVersion and kind are filled in.
	body any
}

func (c *cluster) newRendering(req *driver.Request) (r *rendering, err error) {
	spec := &req.Spec
	r = &rendering{
		request: req, spec: spec, settings: c.settings, resource: jobResource, created: time.Now(),
		namespace: c.api.namespace(), name: objectName(spec.ID), queue: spec.Queue,
	}
	r.stem = r.name + "-" + naming.NewID()[:5]
	if spec.Kubernetes != nil {
		r.options = *spec.Kubernetes
	}
	r.priorityClass = r.options.WorkloadPriorityClass
	if r.kind, err = kindNamed(cmp.Or(r.options.Kind, c.settings.Kind)); err != nil {
		return nil, err
	}
	if r.storage, err = parseStorage(c.settings.Storage); err != nil {
		return nil, err
	}
	for _, role := range spec.ResolvedRoles() {
		gpu, err := r.gpuType(role.Resources.GPUType)
		if err != nil {
			return nil, err
		}
		if gpu.Queue != "" && r.queue == c.target.Queue {
			r.queue = gpu.Queue
		}
	}
	r.plan = &plan.Plan{Spec: *spec, Code: req.Code, Target: c.target.Name, Site: plan.Site{
		Root:           rootDir,
		Mirror:         r.storage.inPod(),
		S3:             plan.S3{Endpoint: cmp.Or(c.settings.S3.PodEndpoint, c.settings.S3.Endpoint), Region: c.settings.S3.Region},
		Platform:       plan.Kubernetes,
		FramedLog:      true,
		TerminationLog: terminationLog,
		RetryInPlace:   true,
		Notifies:       true,
	}}
	if len(req.Secrets) > 0 {
		r.plan.Site.PrivateFile = privateFile
	}
	// A trial that waited would keep the next from starting.
	if r.storage.uri == "" && req.Attached && spec.Sweep == nil {
		r.plan.Site.Linger = job.Duration(linger)
	}
	return r, nil
}

func (r *rendering) gpuType(name string) (gpuType, error) {
	gpu, ok := r.settings.GPUTypes[name]
	if ok || name == "" {
		return gpu, nil
	}
	known := "it has none"
	if len(r.settings.GPUTypes) > 0 {
		known = "it has " + strings.Join(slices.Sorted(maps.Keys(r.settings.GPUTypes)), ", ")
	}
	return gpu, job.Errorf(job.ErrInvalid,
		"this target does not know the GPU type %q (%s): add it under gpuTypes with a queue, nodeSelector or tolerations", name, known)
}

// childMeta returns the metadata of an object that is made for the job, named stem+suffix.
func (r *rendering) childMeta(suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: r.stem + suffix, Namespace: r.namespace,
		Labels: map[string]string{labelManagedBy: managedBy, labelSubmission: r.stem},
	}
}

// addChild adds an object, with metadata from childMeta, that goes when the job goes.
func (r *rendering) addChild(res resource, body any) {
	r.children = append(r.children, manifest{res, body})
}

// podMeta returns the user's labels and annotations together with those that mark the job's pods.
func (r *rendering) podMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Labels:      merged(r.options.Labels, r.childMeta("").Labels),
		Annotations: merged(r.options.Annotations),
	}
}

// objectMeta returns the metadata of the job's object.
func (r *rendering) objectMeta() metav1.ObjectMeta {
	meta := r.podMeta()
	meta.Name, meta.Namespace = r.name, r.namespace
	d := description{
		Version: formatVersion, ID: r.spec.ID, Name: r.spec.Name, Labels: r.spec.Labels, Created: r.created.UnixMicro(),
		Storage: r.storage.uri, Private: len(r.request.Secrets) > 0, Staged: len(r.uploads) > 0, Unled: r.plan.Site.Operator,
	}
	if r.spec.Nodes.Elastic() {
		d.Nodes = r.spec.Nodes
	}
	for _, role := range r.spec.ResolvedRoles() {
		d.Roles = append(d.Roles, job.Role{Name: role.Name, Count: role.Count})
		d.GPUs += role.Count * role.Resources.GPUs
	}
	for _, agent := range r.agents {
		d.Agents = append(d.Agents, agent.Name)
	}
	if r.spec.Sweep != nil {
		d.Trials = r.spec.Sweep.Len()
	}
	text, _ := json.Marshal(d) // plain data
	meta.Annotations[annotationJob] = string(text)
	if r.spec.Priority != nil {
		meta.Annotations[annotationPriority] = strconv.Itoa(*r.spec.Priority)
	}
	if r.priorityClass != "" {
		meta.Labels[labelPriorityClass] = r.priorityClass
	}
	if r.queue != "" {
		meta.Labels[labelQueue] = r.queue
	}
	if r.spec.Hold {
		meta.Annotations[annotationHeld] = "true"
		if r.queue != "" {
			meta.Labels[labelQueue], meta.Annotations[annotationQueue] = parkingQueue, r.queue
		}
	}
	return meta
}

// ttlSeconds returns kubernetes.ttl, if it is set.
func (r *rendering) ttlSeconds() *int32 {
	if r.options.TTL == nil {
		return nil
	}
	return new(int32(min(r.options.TTL.Std().Seconds(), 1<<31-1)))
}

// merged returns a new map in which the later ones win.
func merged(all ...map[string]string) map[string]string {
	out := map[string]string{}
	for _, m := range all {
		maps.Copy(out, m)
	}
	return out
}
