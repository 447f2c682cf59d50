package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func (c *cluster) Render(ctx context.Context, req *driver.Request) (driver.Submission, error) {
	if req.Spec.Native != nil {
		return c.renderNative(ctx, req)
	}
	r, err := c.newRendering(req)
	if err != nil {
		return nil, err
	}
	if err := r.checkKind(); err != nil {
		return nil, err
	}
	if err := c.checkSpec(r); err != nil {
		return nil, err
	}
	// The cluster is consulted about a copy, while the code and the agents are added to r.
	bare := *r
	bare.plan = new(*r.plan)
	group, groupCtx := errgroup.WithContext(ctx)
	online := true
	group.Go(func() error { return c.packCode(groupCtx, r) })
	group.Go(func() (err error) {
		if !req.DryRun {
			r.agents, err = c.findAgents(r.options.NodeSelector[corev1.LabelArchStable])
		}
		return err
	})
	group.Go(func() error {
		err := c.consultCluster(groupCtx, &bare)
		if req.DryRun && r.kind == (batchJob{}) && (errors.Is(err, errNoCluster) || errors.Is(err, job.ErrUnavailable)) {
			c.target.Notify("this dry run was not checked against the cluster: " + err.Error())
			online, err = false, nil
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	r.resource, r.queue, r.priorityClass, r.restricted = bare.resource, bare.queue, bare.priorityClass, bare.restricted
	r.suspended = r.spec.Hold && r.queue == ""

	body, err := r.kind.render(r)
	if err != nil {
		return nil, err
	}
	if err := r.addPayload(); err != nil {
		return nil, err
	}
	s := &submission{cluster: c, namespace: r.namespace, kind: r.kind, rendering: r,
		main: manifest{r.resource, body}, children: r.children, dependents: r.dependents}
	if online {
		if err := c.rehearse(ctx, s, r); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// checkSpec refuses what no cluster could do with this target's settings.
func (c *cluster) checkSpec(r *rendering) error {
	const setStorage = "give the target a storage (pvc://CLAIM/PATH or s3://BUCKET/PREFIX)"
	spec := r.spec
	for _, role := range spec.ResolvedRoles() {
		if role.Image == "" {
			return job.Errorf(job.ErrInvalid, "a job on Kubernetes needs an image: add --image, or set one in the target's defaults")
		}
		if role.Command.IsZero() && spec.Python == nil && spec.Notebook == nil && len(spec.Entrypoint) == 0 {
			return job.Errorf(job.ErrInvalid, "the command of image %s cannot be read through Kubernetes: give it after --", role.Image)
		}
	}
	switch {
	case spec.Priority != nil && r.options.WorkloadPriorityClass != "":
		return job.Errorf(job.ErrInvalid, "priority and kubernetes.workloadPriorityClass both set the job's place in its queue: keep one")
	case strings.HasPrefix(spec.Output, "oci://"):
		return job.Errorf(job.ErrUnsupported, "a job on Kubernetes cannot write to %s: use pvc:// or s3://", spec.Output)
	case r.storage.uri != "":
	case spec.Resume != "":
		return job.Errorf(job.ErrUnsupported, "this target keeps no checkpoints to resume from: %s", setStorage)
	case r.plan.Site.Linger > 0 || spec.Output != "":
	case len(spec.Keep) > 0 && spec.Sweep != nil:
		return job.Errorf(job.ErrUnsupported, "the files that --keep names would go with each trial's pod: %s", setStorage)
	case len(spec.Keep) > 0:
		return job.Errorf(job.ErrUnsupported, "the files that --keep names would go with the pod: stay attached (drop -d), or %s", setStorage)
	case !r.request.DryRun:
		c.target.Notify("only this job's logs will be kept; to keep its files too, " + setStorage)
	}
	return nil
}

// consultCluster learns what the cluster serves and what the namespace allows.
func (c *cluster) consultCluster(ctx context.Context, r *rendering) (err error) {
	role := r.spec.ResolvedRoles()[0]
	probe := *r
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if r.resource, err = c.resourceOf(ctx, r.kind); err != nil {
			return err
		}
		if own, ok := r.kind.(ownQueues); ok && own.hasOwnQueues() {
			return nil
		}
		return c.consultKueue(ctx, r)
	})
	group.Go(func() error {
		restricted, err := admitPod(func(restricted bool) error {
			probe.restricted = restricted
			template, err := probe.podTemplate(role, podOptions{})
			if err != nil {
				return err
			}
			pod := corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
			pod.Name = probe.stem
			return c.api.rehearse(ctx, podResource.path(probe.namespace), pod, nil)
		})
		r.restricted = restricted
		if deniedByRole(err) || errors.Is(err, job.ErrForbidden) && strings.Contains(err.Error(), "exceeded quota") {
			return nil // the controller creates the pods, and waits for room
		}
		if refusal, ok := errors.AsType[*apiError](err); ok && strings.HasPrefix(refusal.message, "pods \""+probe.stem) {
			_, why, _ := strings.Cut(refusal.message, ": ")
			return job.Errorf(refusal.Unwrap(), "namespace %s would refuse the job's pods: %s", probe.namespace, why)
		}
		return err
	})
	return group.Wait()
}

// ownQueues is a kind whose operator, and not Kueue, is given the job's queue.
type ownQueues interface{ hasOwnQueues() bool }

// admitPod tries a pod as its image has it, and as a restricted one only if the namespace demands that.
func admitPod(try func(restricted bool) error) (restricted bool, err error) {
	if err = try(false); errors.Is(err, job.ErrForbidden) && strings.Contains(err.Error(), "violates PodSecurity") {
		return true, try(true)
	}
	return false, err
}

func deniedByRole(err error) bool {
	return errors.Is(err, job.ErrForbidden) && strings.Contains(err.Error(), " cannot ") && strings.Contains(err.Error(), " resource ")
}

// rehearse has the server judge the job's object before anything is uploaded.
// Kueue suspends what it will manage, so this also tells whether it will.
func (c *cluster) rehearse(ctx context.Context, s *submission, r *rendering) error {
	if i := slices.IndexFunc(s.children, isPrerequisite); i >= 0 {
		// The job would be refused for the lack of it.
		return c.api.rehearse(ctx, s.children[i].resource.path(r.namespace), s.children[i], nil)
	}
	var raw json.RawMessage
	if err := c.api.rehearse(ctx, r.resource.path(r.namespace), s.main, &raw); err != nil {
		return s.explain(err)
	}
	o, err := newObject(r.kind, r.resource, raw)
	if err != nil {
		return err
	}
	return checkQueued(o, r.queue)
}

// isPrerequisite reports whether a job's admission depends on one of its children, as a TrainJob's does on its runtime.
func isPrerequisite(child manifest) bool { return child.resource.Group == trainerGroup }

// checkQueued looks at an object as it was admitted.
func checkQueued(o *object, queue string) error {
	if o.kind == (hyperPodJob{}) {
		return nil // its operator deals with Kueue, and need not suspend a job as it is admitted
	}
	if p, err := o.kind.read(o); err != nil || p.suspended || queue == "" {
		return err
	}
	return job.Errorf(job.ErrUnsupported,
		"Kueue does not manage a %s in namespace %s, so the job would bypass queue %s: have the kind added to Kueue's integrations, or submit with no queue",
		o.resource.Kind, o.Namespace, queue)
}
