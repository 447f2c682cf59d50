// Package kubernetes runs jobs on a Kubernetes cluster, through Kueue where
// there is one. It needs rights in one namespace and installs nothing.
//
// This package implements the driver's methods. All that depends on the target's storage is behind
// [strategy]. Under internal/, kube talks to the API server, render and kinds turn a request into
// objects, view turns objects into a status, and layout defines what is stored in the cluster.
package kubernetes

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/base/recent"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Backend returns the Kubernetes backend.
func Backend() driver.Backend {
	return driver.Backend{
		Name:     "kubernetes",
		Implicit: true,
		Settings: func() any { return new(settings) },
		Open:     open,
		Supplies: supplies,
		Advice:   map[driver.Feature]string{driver.Namespaces: "choose a Kubernetes target with --on"},
	}
}

// settings are those of a target.
type settings struct {
	// Kubeconfig and Context default to what kubectl would use.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	Context    string `json:"context,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	// Kind is the default for jobs that name none.
	Kind string `json:"kind,omitempty"`
	// Storage is pvc://CLAIM/PATH or s3://BUCKET/PREFIX.
	Storage  string                    `json:"storage,omitempty"`
	S3       s3Settings                `json:"s3,omitzero"`
	GPUTypes map[string]render.GPUType `json:"gpuTypes,omitempty"`
	// RunAsUser is the user for namespaces that forbid root and assign no other.
	RunAsUser int64 `json:"runAsUser,omitempty"`
	// HelperImage runs the pod that reaches a claim. The default is the job's image.
	HelperImage string `json:"helperImage,omitempty"`
	// Prometheus is a URL, or NAMESPACE/SERVICE:PORT to go through the API server.
	Prometheus string `json:"prometheus,omitempty"`
	// Links maps names to URLs with {{namespace}}, {{name}} and {{pod}} in them.
	Links map[string]string `json:"links,omitempty"`
}

type s3Settings struct {
	Endpoint string `json:"endpoint,omitempty"`
	// PodEndpoint replaces Endpoint inside the cluster.
	PodEndpoint string `json:"podEndpoint,omitempty"`
	Region      string `json:"region,omitempty"`
	// Secret names a Secret with the AWS_ variables that pods use.
	Secret string `json:"secret,omitempty"`
}

// cluster is the driver.
type cluster struct {
	target   driver.Target
	settings settings
	api      *kube.Client
	kueue    *kueue.Client
	agents   *agentparts.Uploader
	// storage and strategy are for new jobs. Each job remembers its own storage.
	storage  layout.Location
	strategy strategy
	stores   storeCache
	uploads  *meter.Uploads
	// cleared says that this process has looked for abandoned submits.
	cleared atomic.Bool

	// plans holds the plan of each sweep whose trials were just read, by its object's UID.
	plans recent.Cache[plan.Plan]
	// histories holds a *view.SavedHistory for each job and trial that was seen to lose a pod.
	// It is needed where the annotation cannot be written.
	histories sync.Map
	// markers holds the names of the marker pods that this process has asked for.
	markers sync.Map
	// notices holds the messages that notifyOnce has shown, and the UIDs of the pods whose logs were said to be out of reach.
	notices sync.Map
	// lenders holds, for each store that is served by a job's pod in place of a helper, the name of that pod.
	lenders sync.Map
	// attached holds the IDs of the jobs with no storage that this process submitted and follows.
	attached sync.Map
	// pullReminders holds a message for each of those whose files were not pulled yet. Close shows them.
	pullReminders sync.Map
	// finalRecords holds, by pod UID, the last *jobdir.Record of each agent that stays after its job has ended.
	finalRecords sync.Map
	// receiptNames holds, by ID, the name of the receipt of each deleted job that was found.
	receiptNames sync.Map
	// storageFailures holds a storageFailure for each storage that a list could not read.
	storageFailures sync.Map
}

var (
	_ driver.Watcher     = (*cluster)(nil)
	_ driver.FileKeeper  = (*cluster)(nil)
	_ driver.Pruner      = (*cluster)(nil)
	_ driver.CachePruner = (*cluster)(nil)
	_ driver.Changer     = (*cluster)(nil)
	_ driver.Connector   = (*cluster)(nil)
	_ driver.Inspector   = (*cluster)(nil)
	_ driver.QueueLister = (*cluster)(nil)
	_ driver.NodeLister  = (*cluster)(nil)
)

func open(target driver.Target) (driver.Driver, error) {
	c := &cluster{target: target, uploads: meter.New(target.Progress)}
	if given, ok := target.Settings.(*settings); ok {
		c.settings = *given
	}
	var err error
	c.storage, err = layout.ParseStorage(c.settings.Storage)
	if err != nil {
		return nil, job.Errorf(job.ErrInvalid, "%w", err)
	}
	c.api = kube.NewClient(kube.Options{
		Kubeconfig: c.settings.Kubeconfig, Context: c.settings.Context, Namespace: cmp.Or(target.Namespace, c.settings.Namespace),
		StateDir: target.StateDir, Logger: c.target.Logger,
	})
	c.strategy = c.strategyFor(c.storage)
	c.kueue = kueue.NewClient(c.api)
	c.agents = &agentparts.Uploader{API: c.api, Programs: target.Programs, StateDir: target.StateDir, Progress: c.uploads}
	return c, nil
}

func (c *cluster) Capabilities() driver.Capabilities {
	return driver.Capabilities{
		Features: []driver.Feature{
			driver.Image, driver.CPUs, driver.Memory, driver.Disk, driver.GPUs, driver.GPUType, driver.InstanceType,
			driver.MultiNode, driver.Elastic, driver.Queue, driver.Priority, driver.Hold, driver.Retries, driver.UntilDone,
			driver.Sweep, driver.MaxParallel, driver.Resume, driver.Interactive, driver.TensorBoard,
			driver.Namespaces, driver.Exec, driver.NativeKubernetes,
		},
		InputSchemes:  []string{"pvc", "s3", "remote"},
		OutputSchemes: []string{"pvc", "s3"},
	}
}

func (c *cluster) Close() error {
	for id, reminder := range c.pullReminders.Range {
		c.pullReminders.Delete(id)
		c.target.Notify(reminder.(string))
	}
	c.stores.closeAll()
	return nil
}

// supplies says that a manifest names its own job, and that the kind spark checks its command and roles itself.
func supplies(spec *job.Spec) driver.Supplied {
	return driver.Supplied{Command: spec.Kubernetes != nil && spec.Kubernetes.Kind == "spark", ID: spec.Native != nil}
}
