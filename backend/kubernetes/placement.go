package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// This file deals with claims that only one node, or only one pod, can mount.

const useSharedClaim = "use a ReadWriteMany claim or a bucket"

var errClaimTaken = job.Errorf(job.ErrState, "the claim serves one pod at a time")

// sharing is how widely a claim can be mounted.
type sharing int

const (
	manyNodes sharing = iota
	oneNode
	onePod
)

func sharingOf(pvc *corev1.PersistentVolumeClaim) sharing {
	modes := pvc.Spec.AccessModes
	switch {
	case slices.Contains(modes, corev1.ReadWriteOncePod):
		return onePod
	case slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}):
		return oneNode
	}
	return manyNodes
}

// claimUse is a claim that a job mounts. uri is empty for one of kubernetes.mounts.
type claimUse struct{ claim, uri string }

func (c *cluster) claimsOf(r *render.Job) (uses []claimUse) {
	uris := []string{c.storage.URI, r.Spec.Output}
	for _, input := range r.Spec.Inputs {
		uris = append(uris, input.Source)
	}
	for _, uri := range uris {
		if l, _ := layout.ParseStorage(uri); l.Claim != "" { // it may be of another scheme, and rendering refuses a malformed one
			uses = append(uses, claimUse{l.Claim, uri})
		}
	}
	for _, mount := range r.Options.Mounts {
		if mount.Claim != "" {
			uses = append(uses, claimUse{claim: mount.Claim})
		}
	}
	return uses
}

// checkClaims refuses a job whose pods would wait for a claim for ever. It returns the claims that keep them on one node.
func (c *cluster) checkClaims(ctx context.Context, r *render.Job) (oneNodeClaims []string, err error) {
	lists, err := parallel.Map(ctx, c.claimsOf(r), func(ctx context.Context, use claimUse) ([]string, error) {
		var pvc corev1.PersistentVolumeClaim
		err := c.api.Get(ctx, kube.Claims.Path(r.Namespace, use.claim), &pvc)
		switch {
		case errors.Is(err, job.ErrNotFound) && use.uri != "":
			return nil, job.Errorf(job.ErrInvalid, "%s: there is no claim %q in namespace %s; `kubectl get pvc -n %[3]s` shows those there are", use.uri, use.claim, r.Namespace)
		case sharingOf(&pvc) == onePod && r.HasPeers():
			return nil, job.Errorf(job.ErrInvalid, "claim %s is ReadWriteOncePod, so only one of the job's pods could mount it: %s", use.claim, useSharedClaim)
		case sharingOf(&pvc) == oneNode:
			return []string{use.claim}, nil
		}
		return nil, nil
	})
	oneNodeClaims = slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
	if err == nil && len(oneNodeClaims) > 0 && r.HasPeers() {
		err = c.checkFitsOneNode(ctx, r, oneNodeClaims[0])
	}
	return oneNodeClaims, err
}

// checkFitsOneNode refuses a job whose first pods would hold their GPUs while the others found no room beside them.
func (c *cluster) checkFitsOneNode(ctx context.Context, r *render.Job, claim string) error {
	together := fmt.Sprintf("claim %s is ReadWriteOnce, so all the job's pods must share one node", claim)
	need := corev1.ResourceList{}
	var selector labels.Set
	for _, role := range r.Spec.ResolvedRoles() {
		pod, err := r.PodTemplate(role, render.PodOptions{})
		if err != nil {
			return err
		}
		selector = pod.Spec.NodeSelector
		for name, amount := range pod.Spec.Containers[0].Resources.Requests {
			amount.Mul(int64(role.Count))
			amount.Add(need[name])
			need[name] = amount
		}
	}
	nodes, err := c.api.ListNodes(ctx, selector.String())
	if kube.Optional(err) != nil {
		return err
	}
	const fix = useSharedClaim + ", or ask for one node with more GPUs"
	if asked, most := causes.Shortfall(nodes, need); asked != "" {
		return job.Errorf(job.ErrInvalid, "%s, but they need %s and the largest node has %s: %s", together, asked, most, fix)
	}
	if len(nodes) == 0 && kube.CountGPUs(need) > 0 {
		return job.Errorf(job.ErrInvalid, "%s, and no node is known to have all their GPUs: %s", together, fix)
	}
	c.target.Notify(together + "; to spread them, " + useSharedClaim)
	return nil
}

// claimHolder returns a pod that keeps the claim from being mounted freely, if there is one, and how widely the claim is shared.
func (c *cluster) claimHolder(ctx context.Context, namespace, claim string) (*corev1.Pod, sharing, error) {
	var pvc corev1.PersistentVolumeClaim
	err := c.api.Get(ctx, kube.Claims.Path(namespace, claim), &pvc)
	shared := sharingOf(&pvc)
	if errors.Is(err, job.ErrForbidden) || (err == nil && shared == manyNodes) {
		return nil, manyNodes, nil
	} else if err != nil {
		return nil, shared, err
	}
	mounts := func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
	}
	// The holder need not be stint's. A pod that is still pending may be waiting for the volume itself,
	// unless the claim is for one pod: the scheduler gives a node to that pod alone.
	selector := "status.phase=Running"
	if shared == onePod {
		selector = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="
	}
	pods, err := c.api.ListPods(ctx, namespace, map[string][]string{"fieldSelector": {selector}})
	for _, pod := range pods {
		if slices.ContainsFunc(pod.Spec.Volumes, mounts) {
			return pod, shared, nil
		}
	}
	return nil, shared, kube.Optional(err)
}

// placeHelper sends a helper to the node that has a ReadWriteOnce claim.
func (c claim) placeHelper(helper, holder *corev1.Pod) error {
	if holder == nil {
		return nil
	}
	if (kube.Pod{Pod: holder}).NodeLost() {
		return job.Errorf(job.ErrState, "claim %s is attached to node %s, which is lost: try again once the cluster has evicted pod %s", c.location.Claim, holder.Spec.NodeName, holder.Name)
	}
	render.PlaceBeside(helper, holder)
	return nil
}

// isStarting reports whether a pod of stint's is on its way to running, and may soon be borrowed.
func isStarting(pod *corev1.Pod) bool {
	main := kube.Pod{Pod: pod, Container: pod.Annotations[layout.AnnotationContainer]}
	return pod.Labels[layout.LabelSubmission] != "" && main.Pending() && causes.OfPod(main) == nil
}

func describeHolder(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOf(pod); owner != nil && pod.Labels[layout.LabelSubmission] != "" {
		return "job " + owner.Name
	}
	return "pod " + pod.Name
}

// nameClaimHolder says who has the ReadWriteOncePod claim that a pod waits for, if that can be found.
func (c *cluster) nameClaimHolder(ctx context.Context, pod *corev1.Pod, cause job.Cause) job.Cause {
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			if holder, shared, _ := c.claimHolder(ctx, pod.Namespace, source.ClaimName); holder != nil && shared == onePod {
				cause.Message = fmt.Sprintf("claim %s serves one pod at a time, and %s has it", source.ClaimName, describeHolder(holder))
				break
			}
		}
	}
	return cause
}
