package kinds

import (
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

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
