package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
)

// This file starts the keeper, which gets the pods on a lost node replaced. See internal/agent/keeper.

const rbacGroup = "rbac.authorization.k8s.io"

var (
	serviceAccounts = kube.Resource{Version: "v1", Plural: "serviceaccounts", Kind: "ServiceAccount"}
	roles           = kube.Resource{Group: rbacGroup, Version: "v1", Plural: "roles", Kind: "Role"}
	roleBindings    = kube.Resource{Group: rbacGroup, Version: "v1", Plural: "rolebindings", Kind: "RoleBinding"}

	// keeperRules are those of the Role stint-keeper in deploy/role.yaml.
	keeperRules = []map[string][]string{
		{"apiGroups": {""}, "resources": {"pods", "events"}, "verbs": {"list"}},
		{"apiGroups": {""}, "resources": {"pods/status"}, "verbs": {"patch"}},
		{"apiGroups": {"batch"}, "resources": {"jobs"}, "verbs": {"get", "delete"}},
	}

	errNoKeeperAccount = errors.New("the namespace has no service account " + render.KeeperAccount + ", and you may not make one")
)

const applyRoles = "ask an administrator to apply stint's deploy/role.yaml in this namespace"

// ensureKeeper makes a job an owner of its keeper. A failure is only reported, since the job runs without one.
func (c *cluster) ensureKeeper(ctx context.Context, r *render.Job, owner metav1.OwnerReference) {
	// It has many owners, and none of them controls it.
	owner.Controller = nil
	owner.BlockOwnerDeletion = nil
	keeper, err := r.Keeper(cmp.Or(c.settings.HelperImage, r.Spec.ResolvedRoles()[0].Image))
	if err == nil {
		keeper.Namespace = r.Namespace
		keeper.OwnerReferences = []metav1.OwnerReference{owner}
		// A keeper may be leaving, or another submit may be creating it.
		err = backoff.Retry(ctx, kube.MaxTries, 75*time.Millisecond, func() (bool, error) {
			err := c.api.Do(ctx, kube.Request{
				Method: http.MethodPatch, Path: kube.Jobs.Path(r.Namespace, keeper.Name), ContentType: string(types.StrategicMergePatchType),
				Body: kube.Fields{"metadata": kube.Fields{"ownerReferences": keeper.OwnerReferences}},
			}, nil)
			if errors.Is(err, job.ErrNotFound) {
				err = c.createKeeper(ctx, keeper.DeepCopy(), r.Queue)
			}
			return errors.Is(err, job.ErrExists), err
		})
	}
	if errors.Is(err, errNoKeeperAccount) {
		err = fmt.Errorf("%w; %s", err, applyRoles)
	}
	if err != nil && ctx.Err() == nil {
		c.target.Notify(fmt.Sprintf("%s will not leave a lost node by itself: %v", r.Spec.ID, withFix(err)))
	}
}

func (c *cluster) createKeeper(ctx context.Context, keeper *batchv1.Job, queue string) error {
	spec := &keeper.Spec.Template.Spec
	pod := corev1.Pod{ObjectMeta: keeper.Spec.Template.ObjectMeta, Spec: *spec}
	pod.Name = keeper.Name
	// The secrets for pulling the image may come from the job's service account.
	var admitted corev1.Pod
	if c.api.DryRun(ctx, kube.Pods.Path(keeper.Namespace), pod, &admitted) == nil {
		spec.ImagePullSecrets = admitted.Spec.ImagePullSecrets
	}
	shared, err := c.hasKeeperAccount(ctx, keeper.Namespace, pod)
	if err != nil {
		return err
	}
	spec.ServiceAccountName = render.KeeperAccount
	if !shared {
		// The account of a keeper that has just left may still be there, so the name is new.
		spec.ServiceAccountName = keeper.Name + "-" + naming.NewID()[:5]
	}
	// Where Kueue queues every Job, the job's own queue is a better place than the default one, which may be full.
	var tried batchv1.Job
	if err := c.api.DryRun(ctx, kube.Jobs.Path(keeper.Namespace), keeper, &tried); err != nil {
		return err
	}
	if *cmp.Or(tried.Spec.Suspend, new(bool)) && queue != "" {
		keeper.Labels[kueue.LabelQueue] = queue
	}
	if err := c.api.Create(ctx, kube.Jobs.Path(keeper.Namespace), keeper, keeper); err != nil || shared {
		return err
	}
	owner := metav1.OwnerReference{APIVersion: kube.Jobs.APIVersion(), Kind: kube.Jobs.Kind, Name: keeper.Name, UID: keeper.UID}
	meta := metav1.ObjectMeta{Name: spec.ServiceAccountName, Labels: pod.Labels, OwnerReferences: []metav1.OwnerReference{owner}}
	for _, m := range keeperAccount(meta) {
		if err := c.api.Create(ctx, m.Resource.Path(keeper.Namespace), m, nil); err != nil && !errors.Is(err, job.ErrExists) {
			return errors.Join(err, c.api.Remove(ctx, kube.Jobs.Path(keeper.Namespace, keeper.Name)))
		}
	}
	return nil
}

// hasKeeperAccount reports whether the namespace has the keeper's service account. If not, it
// returns an error unless this user may make one. It tries a pod, since a user may not read accounts.
func (c *cluster) hasKeeperAccount(ctx context.Context, namespace string, pod corev1.Pod) (bool, error) {
	pod.Spec.ServiceAccountName = render.KeeperAccount
	err := c.api.DryRun(ctx, kube.Pods.Path(namespace), pod, nil)
	if err == nil || !strings.Contains(err.Error(), "error looking up service account") {
		return true, nil
	}
	// A binding to a role that does not exist yet cannot be tried.
	for _, m := range keeperAccount(metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels})[:2] {
		if err := c.api.DryRun(ctx, m.Resource.Path(namespace), m, nil); errors.Is(err, job.ErrForbidden) {
			return false, errNoKeeperAccount
		} else if err != nil {
			return false, err
		}
	}
	return false, nil
}

// keeperAccount returns a service account, its role and their binding.
func keeperAccount(meta metav1.ObjectMeta) []render.Manifest {
	return []render.Manifest{
		{Resource: serviceAccounts, Body: kube.Fields{"metadata": meta}},
		{Resource: roles, Body: kube.Fields{"metadata": meta, "rules": keeperRules}},
		{Resource: roleBindings, Body: kube.Fields{
			"metadata": meta,
			"roleRef":  kube.Fields{"apiGroup": rbacGroup, "kind": roles.Kind, "name": meta.Name},
			"subjects": []kube.Fields{{"kind": serviceAccounts.Kind, "name": meta.Name}},
		}},
	}
}
