package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
)

// patchPod applies the user's patch, and keeps the job's container first.
func patchPod(pod corev1.PodTemplateSpec, patch map[string]any) (corev1.PodTemplateSpec, error) {
	if len(patch) == 0 {
		return pod, nil
	}
	patched, err := strategicMerge(pod, patch)
	if err != nil {
		return pod, job.Errorf(job.ErrInvalid, "kubernetes.podPatch does not fit a pod template, which has metadata and spec at its top: %w", err)
	}
	containers := patched.Spec.Containers
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == layout.MainContainer })
	if i < 0 || !slices.Equal(containers[i].Command, pod.Spec.Containers[0].Command) || len(containers[i].Args) > 0 {
		return pod, job.Errorf(job.ErrInvalid, "kubernetes.podPatch must keep the container %q and its command: set the job's command or entrypoint", layout.MainContainer)
	}
	containers[0], containers[i] = containers[i], containers[0]
	return patched, nil
}

// strategicMerge patches a template as kubectl would, and refuses fields that a template does not have.
func strategicMerge(pod corev1.PodTemplateSpec, patch map[string]any) (patched corev1.PodTemplateSpec, err error) {
	defer func() {
		// strategicpatch panics if a merge key, such as a container's name, is a list or a map.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a value has the wrong type: %v", cause)
		}
	}()
	text, _ := json.Marshal(pod) // plain data
	// strategicpatch drops a value marked "$patch: replace" if there is nothing to replace.
	// A first pass without the marks puts something there.
	for _, pass := range []any{withoutReplaceMarks(patch), patch} {
		change, err := json.Marshal(pass)
		if err != nil {
			return patched, err
		}
		text, err = strategicpatch.StrategicMergePatch(text, change, pod)
		if err != nil {
			return patched, err
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&patched)
	return patched, err
}

func withoutReplaceMarks(value any) any {
	switch value := value.(type) {
	case map[string]any:
		fields := map[string]any{}
		for name, field := range value {
			if name != "$patch" || field != "replace" {
				fields[name] = withoutReplaceMarks(field)
			}
		}
		return fields
	case []any:
		items := []any{}
		for _, item := range value {
			if fields, _ := item.(map[string]any); fields["$patch"] != "replace" {
				items = append(items, withoutReplaceMarks(item))
			}
		}
		return items
	}
	return value
}
