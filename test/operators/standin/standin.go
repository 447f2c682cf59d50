// Package standin takes the place of the controllers that cannot run on the
// test cluster: Volcano's, the ET operator's and HyperPod's. It makes real pods
// with the names and labels that they use, and walks their documented states.
// It does no gang scheduling and knows no node health.
package standin

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

var podResource = schema.GroupVersionResource{Version: "v1", Resource: "pods"}

// Operator is one of the stand-ins.
type Operator func(context.Context, *controller) error

// Run runs an operator for one namespace until the test ends.
func Run(tb testing.TB, kubeconfig, namespace string, operator Operator) {
	tb.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		tb.Fatal(err)
	}
	config.QPS = -1
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(config))
	if err != nil {
		tb.Fatal(err)
	}
	c := &controller{rest: client, namespace: namespace}
	done := make(chan struct{})
	tb.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for ctx := tb.Context(); ctx.Err() == nil; time.Sleep(400 * time.Millisecond) {
			if err := operator(ctx, c); err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
				tb.Logf("stand-in: %v", err)
			}
		}
	}()
}

type controller struct {
	rest      *rest.RESTClient
	namespace string
}

func (c *controller) in(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return dynamic.New(c.rest).Resource(resource).Namespace(c.namespace)
}

// object is a custom resource with a typed spec and status.
type object[Spec, Status any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec
	Status            Status
}

func (o *object[Spec, Status]) owner() metav1.OwnerReference {
	return *metav1.NewControllerRef(o, o.GroupVersionKind())
}

type condition struct {
	Type               string `json:"type"`
	Status             string `json:"status"`
	Reason             string `json:"reason,omitempty"`
	Message            string `json:"message,omitempty"`
	LastTransitionTime string `json:"lastTransitionTime"`
}

func now() string { return time.Now().UTC().Format(time.RFC3339) }

func convert(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

func list[T any](ctx context.Context, c *controller, resource schema.GroupVersionResource, selector string) ([]T, error) {
	found, err := c.in(resource).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	var items []T
	return items, convert(found.Items, &items)
}

// reconcile calls step for each object, with the pods whose label names it, and saves the status that it leaves.
func reconcile[Spec, Status any](ctx context.Context, c *controller, resource schema.GroupVersionResource, label string,
	step func(*object[Spec, Status], []corev1.Pod) error,
) error {
	objects, err := list[object[Spec, Status]](ctx, c, resource, "")
	if err != nil {
		return err
	}
	for _, o := range objects {
		if o.DeletionTimestamp != nil {
			continue
		}
		pods, err := list[corev1.Pod](ctx, c, podResource, label+"="+o.Name)
		if err != nil {
			return err
		}
		var before Status
		if err := convert(o.Status, &before); err != nil {
			return err
		}
		if err := step(&o, pods); err != nil {
			return err
		}
		if !reflect.DeepEqual(before, o.Status) {
			if err := c.setStatus(ctx, resource, o.Name, o.Status); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *controller) setStatus(ctx context.Context, resource schema.GroupVersionResource, name string, status any) error {
	patch, err := json.Marshal(map[string]any{"status": status})
	if err != nil {
		return err
	}
	_, err = c.in(resource).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldValidation: "Strict"}, "status")
	return err
}

// createPod makes a pod unless it exists.
func (c *controller) createPod(ctx context.Context, owner metav1.OwnerReference, name string, template corev1.PodTemplateSpec, labels map[string]string) error {
	pod := corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name = name
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	pod.Labels = labels
	maps.Copy(pod.Labels, template.Labels)
	pod.Spec.RestartPolicy, pod.Spec.SchedulerName = corev1.RestartPolicyNever, ""
	var body unstructured.Unstructured
	if err := convert(pod, &body); err != nil {
		return err
	}
	if _, err := c.in(podResource).Create(ctx, &body, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// deletePods deletes those that match.
func (c *controller) deletePods(ctx context.Context, pods []corev1.Pod, match func(corev1.Pod) bool) error {
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && match(pod) {
			if err := c.in(podResource).Delete(ctx, pod.Name, metav1.DeleteOptions{}); err != nil {
				return err
			}
		}
	}
	return nil
}

func all(corev1.Pod) bool { return true }

func unfinished(pod corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

func count(pods []corev1.Pod, phase corev1.PodPhase) (n int) {
	for _, pod := range pods {
		if pod.Status.Phase == phase {
			n++
		}
	}
	return n
}

func find(pods []corev1.Pod, name string) *corev1.Pod {
	for i := range pods {
		if pods[i].Name == name {
			return &pods[i]
		}
	}
	return nil
}
