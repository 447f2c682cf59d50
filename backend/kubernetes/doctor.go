package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/job"
)

const oldestMinorVersion = 31

// neededRights is what deploy/role.yaml grants outside Kueue and the operators.
var neededRights = []struct{ group, resource, verbs string }{
	{"batch", "jobs", "create get list watch patch delete"},
	{"", "pods", "create get list watch delete"},
	{"", "pods/log", "get"},
	{"", "pods/exec", "create"},
	{"", "configmaps", "create get list patch delete"},
	{"", "secrets", "create get list patch delete"},
	{"", "services", "create get list patch delete"},
	{"", "events", "list"},
}

func passed(format string, args ...any) job.Check {
	return job.Check{Level: job.CheckOK, Message: fmt.Sprintf(format, args...)}
}

func warned(message, fix string) job.Check {
	return job.Check{Level: job.CheckWarning, Message: message, Fix: fix}
}

func failed(err error, fix string) job.Check {
	return job.Check{Level: job.CheckFailed, Message: err.Error(), Fix: fix}
}

func (c *cluster) Doctor(ctx context.Context) ([]job.Check, error) {
	first := c.checkServer(ctx)
	if first.Name = "cluster"; first.Level == job.CheckFailed {
		return []job.Check{first}, ctx.Err()
	}
	tests := []struct {
		name string
		run  func(context.Context) job.Check
	}{
		{"rights", c.checkRights}, {"agent", c.checkAgents}, {"queue", c.checkQueues},
		{"storage", c.checkStorage}, {"operators", c.checkOperators}, {"gpus", c.checkGPUs},
	}
	checks := make([]job.Check, len(tests))
	var wg sync.WaitGroup
	for i, test := range tests {
		wg.Go(func() {
			checks[i] = test.run(ctx)
			checks[i].Name = test.name
		})
	}
	wg.Wait()
	return append([]job.Check{first}, checks...), ctx.Err()
}

func (c *cluster) checkServer(ctx context.Context) job.Check {
	var version struct{ Minor, GitVersion string }
	err := c.api.Get(ctx, "/version", &version)
	if err == nil {
		_, err = c.api.Resources(ctx, 0)
	}
	if err != nil {
		return failed(err, "make `kubectl get jobs` work with the target's kubeconfig and context")
	}
	if minor, err := strconv.Atoi(strings.TrimSuffix(version.Minor, "+")); err == nil && minor < oldestMinorVersion {
		return warned(fmt.Sprintf("Kubernetes %s is older than 1.%d", version.GitVersion, oldestMinorVersion), "upgrade the cluster, or retries and sweeps may misbehave")
	}
	return passed("Kubernetes %s, namespace %s", version.GitVersion, c.api.Namespace())
}

func (c *cluster) checkRights(ctx context.Context) job.Check {
	var mu sync.Mutex
	var missing []string
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for _, right := range neededRights {
		name, subresource, _ := strings.Cut(right.resource, "/")
		for verb := range strings.FieldsSeq(right.verbs) {
			group.Go(func() error {
				var review struct{ Status struct{ Allowed bool } }
				err := c.api.Create(ctx, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", kube.Fields{"spec": kube.Fields{"resourceAttributes": kube.Fields{
					"namespace": c.api.Namespace(), "group": right.group, "resource": name, "subresource": subresource, "verb": verb,
				}}}, &review)
				if mu.Lock(); !review.Status.Allowed {
					missing = append(missing, verb+" "+right.resource)
				}
				mu.Unlock()
				return err
			})
		}
	}
	const fix = "ask an administrator to bind the Role in stint's deploy/role.yaml to you in this namespace"
	if err := group.Wait(); err != nil {
		return failed(err, fix)
	}
	if slices.Sort(missing); len(missing) > 0 {
		return failed(fmt.Errorf("in namespace %s you may not: %s", c.api.Namespace(), strings.Join(missing, ", ")), fix)
	}
	return passed("you have all that stint needs in namespace %s", c.api.Namespace())
}

func (c *cluster) checkAgents(context.Context) job.Check {
	const fix = "`make install` puts both agents beside stint"
	_, errAMD := c.target.Programs.Agent("linux", "amd64")
	_, errARM := c.target.Programs.Agent("linux", "arm64")
	switch {
	case errAMD != nil && errARM != nil:
		return failed(errAMD, fix)
	case errAMD != nil || errARM != nil:
		return warned("jobs are kept to nodes of one architecture: "+cmp.Or(errAMD, errARM).Error(), fix)
	}
	return passed("there are agents for amd64 and arm64 nodes")
}

func (c *cluster) checkQueues(ctx context.Context) job.Check {
	wanted := map[string]bool{c.target.Queue: true}
	for _, gpu := range c.settings.GPUTypes {
		wanted[gpu.Queue] = true
	}
	delete(wanted, "")
	if k, err := kinds.Named(c.settings.Kind); err == nil && k.Info().OwnQueues {
		return passed("the operator of kind %s has its own queues", c.settings.Kind)
	}
	queues, err := c.kueue.LocalQueues(ctx, c.api.Namespace())
	switch {
	case errors.Is(err, job.ErrNotFound) && len(wanted) == 0:
		return passed("Kueue is not installed, so jobs start as soon as a node has room")
	case errors.Is(err, job.ErrNotFound):
		return failed(err, "remove the queue from the target")
	case err != nil:
		return warned(err.Error(), "without that right stint cannot check a queue or say why a job waits in it")
	}
	var names []string
	for _, queue := range queues {
		if why, inactive := queue.Inactive(); inactive && wanted[queue.Name] {
			return failed(fmt.Errorf("queue %s is not active: %s", queue.Name, why), "ask the cluster's administrator")
		}
		names = append(names, queue.Name)
		delete(wanted, queue.Name)
	}
	has := cmp.Or(strings.Join(names, ", "), "none")
	if len(wanted) > 0 {
		return failed(fmt.Errorf("there is no queue %s", strings.Join(slices.Sorted(maps.Keys(wanted)), " or ")), "set the target's queue to one that the namespace has: "+has)
	}
	return passed("Kueue's queues here: %s", has)
}

func (c *cluster) checkStorage(ctx context.Context) job.Check {
	l := c.storage
	if l.URI == "" {
		return warned(fmt.Sprintf("with no storage, code is limited to %sB and results, checkpoints and logs go with the pods", maxInline),
			"set the target's storage to pvc://CLAIM/PATH or s3://BUCKET/PREFIX")
	}
	if l.Claim == "" {
		store, err := c.openBucket(ctx, l)
		if name := "doctor/" + naming.NewID(); err == nil {
			if err = store.Put(ctx, name, strings.NewReader("")); err == nil {
				err = store.Remove(ctx, name)
			}
		}
		if name := c.settings.S3.Secret; err == nil && name != "" {
			err = c.api.Get(ctx, kube.Secrets.Path(c.api.Namespace(), name), nil)
		}
		if err != nil {
			return failed(err, "check your AWS credentials and the target's storage and s3 settings")
		}
		return passed("you can write to %s; `stint doctor --probe` tests that pods can", l.URI)
	}
	var claim corev1.PersistentVolumeClaim
	switch err := c.api.Get(ctx, kube.Claims.Path(c.api.Namespace(), l.Claim), &claim); {
	case errors.Is(err, job.ErrForbidden):
		return warned(err.Error(), "`stint doctor --probe` tests the claim")
	case err != nil:
		return failed(err, "create the claim, or correct the target's storage")
	case claim.Status.Phase != corev1.ClaimBound:
		return warned(fmt.Sprintf("claim %s is %s", l.Claim, claim.Status.Phase), "some claims bind at their first use: `stint doctor --probe` tells")
	case !slices.Contains(claim.Status.AccessModes, corev1.ReadWriteMany):
		return warned("claim "+l.Claim+" serves one node at a time", "for jobs on several nodes use a ReadWriteMany claim or a bucket")
	}
	return passed("claim %s is bound, with %s", l.Claim, claim.Status.Capacity.Storage())
}

func (c *cluster) checkOperators(ctx context.Context) job.Check {
	k, err := kinds.Named(c.settings.Kind)
	if err == nil {
		_, err = kinds.ResourceOf(ctx, c.api, k)
	}
	if err != nil {
		return failed(err, "correct the target's kind")
	}
	served, err := kinds.Operators(ctx, c.api)
	if err != nil {
		return failed(err, "")
	}
	names := []string{kinds.Default.Info().Name}
	for _, s := range served {
		names = append(names, s.Kind.Info().Name)
	}
	return passed("kinds that this cluster runs: %s", strings.Join(names, ", "))
}

func (c *cluster) checkGPUs(ctx context.Context) job.Check {
	nodes, err := c.api.ListNodes(ctx, "")
	if kube.Unseen(err) {
		return passed("not checked, since you may not list nodes")
	} else if err != nil {
		return failed(err, "")
	}
	gpus, with := 0, 0
	for _, node := range nodes {
		if n := kube.CountGPUs(node.Status.Allocatable); n > 0 {
			gpus, with = gpus+n, with+1
		}
	}
	if gpus == 0 {
		return warned("no node offers a GPU at present", "if there should be some, check the cluster's device plugin")
	}
	return passed("%d GPUs on %d of %d nodes", gpus, with, len(nodes))
}
