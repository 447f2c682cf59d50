// Package kubernetes runs jobs on a Kubernetes cluster, through Kueue where
// there is one. It needs rights in one namespace and installs nothing.
//
// This package is the driver's verbs, and makes their requests. Under internal/, kube
// speaks to the API server, render and kinds turn a request into objects, view
// turns objects into a status, and layout names what stays in the cluster.
package kubernetes

import (
	"cmp"
	"sync"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/driver"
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
	driver.Base
	target   driver.Target
	settings settings
	api      *kube.Client
	// storage is that of new jobs. Each job remembers its own.
	storage layout.Location
	kueue   *kueue.Client
	agents  *agentparts.Uploader

	// ledgers holds a *ledger for each job and trial that was seen to lose a pod. It
	// stands in for the annotation where that is not written.
	histories sync.Map
	// attached holds the IDs of the jobs with no storage that were submitted here to be followed.
	attached sync.Map
	// uncollected holds, for those whose files are yet to be pulled, what to tell the user on leaving.
	uncollected sync.Map
	// lingering holds the last *jobdir.Record of each pod that was seen to linger, by UID.
	lingering sync.Map
	// receiptNames holds the name of the receipt of each deleted job that was found, by ID.
	receiptNames sync.Map
	// unreached holds a failedTry for each storage that a list could not read.
	unreached sync.Map

	mu       sync.Mutex
	sessions map[string]*session
}

func open(target driver.Target) (driver.Driver, error) {
	c := &cluster{target: target}
	if given, ok := target.Settings.(*settings); ok {
		c.settings = *given
	}
	var err error
	c.storage, err = layout.ParseStorage(c.settings.Storage)
	if err != nil {
		return nil, job.Errorf(job.ErrInvalid, "target %q: %w", target.Name, err)
	}
	c.api = kube.NewClient(kube.Options{
		Kubeconfig: c.settings.Kubeconfig, Context: c.settings.Context, Namespace: cmp.Or(target.Namespace, c.settings.Namespace),
		StateDir: target.StateDir, Logger: c.target.Logger,
	})
	c.kueue = kueue.NewClient(c.api)
	c.agents = agentparts.NewUploader(c.api, target.Programs, target.StateDir)
	return c, nil
}

func (c *cluster) Capabilities() driver.Capabilities {
	return driver.Capabilities{
		Features: []driver.Feature{
			driver.Image, driver.CPUs, driver.Memory, driver.Disk, driver.GPUs, driver.GPUType, driver.InstanceType,
			driver.MultiNode, driver.Elastic, driver.Queue, driver.Priority, driver.Hold, driver.Retries,
			driver.Sweep, driver.MaxParallel, driver.Resume, driver.Interactive, driver.TensorBoard,
			driver.Namespaces, driver.Exec, driver.NativeKubernetes,
		},
		InputSchemes:  []string{"pvc", "s3", "remote"},
		OutputSchemes: []string{"pvc", "s3"},
	}
}
