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

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/lifecycle/checks"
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

func (c *cluster) Doctor(ctx context.Context) ([]job.Check, error) {
	first := []job.Check{c.checkServer(ctx)}
	if first[0].Level == job.CheckFailed {
		return first, ctx.Err()
	}
	c.clearAbandoned(ctx)
	type test = func(context.Context) job.Check
	rest, err := parallel.Map(ctx, []test{c.checkRights, c.checkAgents, c.checkPods, c.checkLimits, c.checkQueues, c.strategy.doctor, c.checkHelper, c.checkDisk, c.checkRecovery, c.checkOperators, c.checkGPUs},
		func(ctx context.Context, run test) (job.Check, error) { return run(ctx), nil })
	return append(first, slices.DeleteFunc(rest, func(check job.Check) bool { return check.Name == "" })...), err
}

func (c *cluster) checkServer(ctx context.Context) job.Check {
	var version struct{ Minor, GitVersion string }
	err := c.api.Get(ctx, "/version", &version)
	if err == nil {
		_, err = c.api.Resources(ctx, 0)
	}
	if err != nil {
		return checks.Failed("cluster", err, "make `kubectl get jobs` work with the target's kubeconfig and context")
	}
	if err := c.api.CheckNamespace(ctx); err != nil {
		return checks.Failed("cluster", err, "")
	}
	if minor, err := strconv.Atoi(strings.TrimSuffix(version.Minor, "+")); err == nil && minor < oldestMinorVersion {
		return checks.Warned("cluster", fmt.Sprintf("Kubernetes %s is older than 1.%d", version.GitVersion, oldestMinorVersion), "upgrade the cluster, or retries and sweeps may misbehave")
	}
	return checks.Passed("cluster", "Kubernetes %s, namespace %s", version.GitVersion, c.api.Namespace())
}

func (c *cluster) checkRights(ctx context.Context) job.Check {
	type right struct{ group, resource, verb string }
	var rights []right
	for _, needed := range neededRights {
		for verb := range strings.FieldsSeq(needed.verbs) {
			rights = append(rights, right{needed.group, needed.resource, verb})
		}
	}
	denied, err := parallel.Map(ctx, rights, func(ctx context.Context, r right) ([]string, error) {
		resource, subresource, _ := strings.Cut(r.resource, "/")
		attributes := kube.Fields{"namespace": c.api.Namespace(), "group": r.group, "resource": resource, "subresource": subresource, "verb": r.verb}
		var review struct{ Status struct{ Allowed bool } }
		err := c.api.Create(ctx, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", kube.Fields{"spec": kube.Fields{"resourceAttributes": attributes}}, &review)
		if review.Status.Allowed {
			return nil, nil
		}
		return []string{r.verb + " " + r.resource}, err
	})
	const fix = "ask an administrator to bind the Role in stint's deploy/role.yaml to you in this namespace"
	if err != nil {
		return checks.Failed("rights", err, fix)
	}
	missing := slices.Concat(denied...)
	slices.Sort(missing)
	if len(missing) > 0 {
		return checks.Failed("rights", fmt.Errorf("in namespace %s you may not: %s", c.api.Namespace(), strings.Join(missing, ", ")), fix)
	}
	return checks.Passed("rights", "you have all that stint needs in namespace %s", c.api.Namespace())
}

func (c *cluster) checkAgents(context.Context) job.Check {
	const fix = "`make install` puts both agents beside stint"
	_, errAMD := c.target.Programs.Agent("linux", "amd64")
	_, errARM := c.target.Programs.Agent("linux", "arm64")
	switch {
	case errAMD != nil && errARM != nil:
		return checks.Failed("agent", errAMD, fix)
	case errAMD != nil || errARM != nil:
		return checks.Warned("agent", "jobs are kept to nodes of one architecture: "+cmp.Or(errAMD, errARM).Error(), fix)
	}
	return checks.Passed("agent", "there are agents for amd64 and arm64 nodes")
}

func (c *cluster) checkQueues(ctx context.Context) job.Check {
	wanted := map[string]bool{c.target.Queue: true}
	for _, gpu := range c.settings.GPUTypes {
		wanted[gpu.Queue] = true
	}
	delete(wanted, "")
	if k, err := kinds.Named(c.settings.Kind); err == nil && k.Info().OwnQueues {
		return checks.Passed("queue", "the operator of kind %s has its own queues", c.settings.Kind)
	}
	queues, err := c.kueue.LocalQueues(ctx, c.api.Namespace())
	switch {
	case errors.Is(err, job.ErrNotFound) && len(wanted) == 0:
		return checks.Passed("queue", "Kueue is not installed, so jobs start as soon as a node has room")
	case errors.Is(err, job.ErrNotFound):
		return checks.Failed("queue", err, "remove the queue from the target")
	case err != nil:
		return checks.Warned("queue", err.Error(), "without that right stint cannot check a queue or say why a job waits in it")
	}
	var names []string
	for _, queue := range queues {
		if why, inactive := queue.Inactive(); inactive && wanted[queue.Name] {
			return checks.Failed("queue", fmt.Errorf("queue %s is not active: %s", queue.Name, why), "ask the cluster's administrator")
		}
		names = append(names, queue.Name)
		delete(wanted, queue.Name)
	}
	has := cmp.Or(strings.Join(names, ", "), "none")
	if len(wanted) > 0 {
		return checks.Failed("queue", fmt.Errorf("there is no queue %s", strings.Join(slices.Sorted(maps.Keys(wanted)), " or ")), "set the target's queue to one that the namespace has: "+has)
	}
	for _, queue := range queues {
		if queue.Name == cmp.Or(c.target.Queue, kueue.DefaultQueue) && queue.Status.PendingWorkloads > 0 {
			return checks.Warned("queue", fmt.Sprintf("the target's jobs go to queue %s, which has %s waiting", queue.Name, words.Count(queue.Status.PendingWorkloads, "job")),
				"wait, or set the target's queue to another; the namespace has: "+has)
		}
	}
	return checks.Passed("queue", "Kueue's queues here: %s", has)
}

func (c *cluster) checkOperators(ctx context.Context) job.Check {
	k, err := kinds.Named(c.settings.Kind)
	if err == nil {
		_, err = kinds.ResourceOf(ctx, c.api, k)
	}
	if err != nil {
		return checks.Failed("operators", err, "correct the target's kind")
	}
	served, err := kinds.Operators(ctx, c.api)
	if err != nil {
		return checks.Failed("operators", err, "")
	}
	names := []string{kinds.Default.Info().Name}
	for _, resource := range served {
		names = append(names, kinds.Of(resource).Info().Name)
	}
	return checks.Passed("operators", "kinds that this cluster runs: %s", strings.Join(names, ", "))
}
