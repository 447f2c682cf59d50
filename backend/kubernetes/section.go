package kubernetes

import (
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// supplies says that a manifest names its own job, and that the kind spark checks its command and roles itself.
func supplies(spec *job.Spec) driver.Supplied {
	return driver.Supplied{Command: spec.Kubernetes != nil && spec.Kubernetes.Kind == "spark", ID: spec.Native != nil}
}
