package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func (c *cluster) Render(ctx context.Context, req *driver.Request) (driver.Submission, error) {
	if req.Spec.Native != nil {
		return c.renderNative(ctx, req)
	}
	k, err := kinds.Named(cmp.Or(cmp.Or(req.Spec.Kubernetes, &job.Kubernetes{}).Kind, c.settings.Kind))
	if err != nil {
		return nil, err
	}
	r, err := render.New(req, c.renderTarget(), k.Info().Name)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(kinds.Check(r), checkSpec(r), c.strategy.prepare(r)); err != nil {
		return nil, err
	}
	// These steps run at once. The cluster is asked about a copy, since the other two change r.
	bare := *r
	bare.Plan = new(*r.Plan)
	group, groupCtx := errgroup.WithContext(ctx)
	online := true
	group.Go(func() error { return c.addBundles(groupCtx, r) })
	group.Go(func() (err error) {
		if !req.DryRun {
			r.Agents, err = c.agents.Find(r.Options.NodeSelector[corev1.LabelArchStable])
		}
		return err
	})
	group.Go(func() error {
		err := c.consultCluster(groupCtx, k, &bare)
		offline := errors.Is(err, kube.ErrNoCluster) || errors.Is(err, job.ErrUnavailable)
		if offline && req.DryRun && k == kinds.Default {
			c.target.Notify("this dry run was not checked against the cluster: " + err.Error())
			online = false
			err = nil
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	r.Resource = bare.Resource
	r.Queue = bare.Queue
	r.PriorityClass = bare.PriorityClass
	r.Restricted = bare.Restricted
	r.Limits = bare.Limits
	r.Sidecars = bare.Sidecars
	r.LimitsDisk = bare.LimitsDisk
	r.OneNodeClaims = bare.OneNodeClaims
	r.Suspended = r.Spec.Hold && r.Queue == ""

	body, err := k.Render(r)
	if err != nil {
		return nil, err
	}
	if err := r.AddPayload(); err != nil {
		return nil, err
	}
	s := &submission{cluster: c, namespace: r.Namespace, rendering: r,
		main: render.Manifest{Resource: r.Resource, Body: body}, children: r.Children, dependents: r.Dependents}
	if online {
		if err := s.dryRun(ctx, r.Queue); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (c *cluster) addBundles(ctx context.Context, r *render.Job) error {
	for _, bundle := range r.Request.Bundles {
		if _, added := r.Plan.Site.Bundles[bundle.Digest]; added {
			continue
		}
		if err := c.strategy.addBundle(ctx, r, bundle); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) renderTarget() render.Target {
	s := c.settings
	return render.Target{
		Name: c.target.Name, Namespace: c.api.Namespace(), Queue: c.target.Queue, Storage: c.storage,
		S3: plan.S3{Endpoint: cmp.Or(s.S3.PodEndpoint, s.S3.Endpoint), Region: s.S3.Region}, S3Secret: s.S3.Secret,
		GPUTypes: s.GPUTypes, RunAsUser: s.RunAsUser,
	}
}

// checkSpec refuses what no cluster could run.
func checkSpec(r *render.Job) error {
	spec := r.Spec
	for _, role := range spec.ResolvedRoles() {
		if role.Image == "" {
			return job.Errorf(job.ErrInvalid, "a job on Kubernetes needs an image: add --image, or set one in the target's defaults")
		}
		if role.Command.IsZero() && spec.Python == nil && spec.Notebook == nil && len(spec.Entrypoint) == 0 {
			return job.Errorf(job.ErrInvalid, "the command of image %s cannot be read through Kubernetes: give it after --", role.Image)
		}
	}
	if spec.Priority != nil && r.Options.WorkloadPriorityClass != "" {
		return job.Errorf(job.ErrInvalid, "priority and kubernetes.workloadPriorityClass both set the job's place in its queue: keep one")
	}
	return nil
}

// consultCluster learns what the cluster serves and what the namespace allows.
func (c *cluster) consultCluster(ctx context.Context, k kinds.Kind, r *render.Job) error {
	// Rendering a pod changes the plan, so each step that does so has a copy.
	probe := *r
	mounter := *r
	mounter.Plan = new(*r.Plan)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		r.Resource, err = kinds.ResourceOf(ctx, c.api, k)
		if err != nil || k.Info().OwnQueues {
			return err
		}
		return c.consultKueue(ctx, r)
	})
	group.Go(func() (err error) {
		r.OneNodeClaims, err = c.checkClaims(ctx, &mounter)
		return err
	})
	group.Go(func() error {
		found, err := c.admitJob(ctx, &probe)
		// A LimitRange's default limit may be below --disk, and a quota may demand a limit.
		if kube.IsRejected(err) && strings.Contains(err.Error(), string(corev1.ResourceEphemeralStorage)) {
			probe.LimitsDisk = true
			r.LimitsDisk = true
			found, err = c.admitJob(ctx, &probe)
		}
		if found.unclosed {
			problem, fix := found.unclosedSidecars()
			c.target.Notify(problem + "; " + fix)
		}
		r.Restricted = probe.Restricted
		r.Limits = probe.Limits
		r.Sidecars = probe.Sidecars
		return err
	})
	return group.Wait()
}

// consultKueue chooses the job's queue and priority class, and refuses a job that the queue can never admit.
func (c *cluster) consultKueue(ctx context.Context, r *render.Job) error {
	queue, err := c.kueue.Choose(ctx, r.Namespace, r.Queue)
	prioritized := r.Spec.Priority != nil && *r.Spec.Priority != 0
	switch {
	case err != nil:
		return err
	case queue == nil && prioritized, queue == nil && r.PriorityClass != "":
		return errNoQueue("this job")
	case queue == nil:
		return nil
	case prioritized:
		r.PriorityClass, err = c.kueue.PriorityClassOf(ctx, *r.Spec.Priority)
	case r.PriorityClass != "":
		err = c.kueue.CheckClass(ctx, r.PriorityClass)
	}
	if err != nil {
		return err
	}
	r.Queue = queue.Name
	return c.kueue.CheckFits(ctx, queue, r.Demand(), c.target.Name)
}
