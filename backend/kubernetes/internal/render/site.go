package render

import (
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/job"
)

// multusNetworks asks for further network devices, which only the job's own pods need.
const multusNetworks = "k8s.v1.cni.cncf.io/networks"

// SiteMeta returns the labels and annotations of a job that go on all else that is made for it, since
// a site's policy may demand them. Those that ask for a place in a queue or for a device are left out.
func SiteMeta(o job.Kubernetes) metav1.ObjectMeta {
	patch, _ := o.PodPatch["metadata"].(kube.Fields)
	gather := func(own map[string]string, field string) map[string]string {
		all := merge.Maps(own)
		patched, _ := patch[field].(kube.Fields)
		for key, value := range patched {
			if text, ok := value.(string); ok {
				all[key] = text
			}
		}
		maps.DeleteFunc(all, func(key, _ string) bool {
			return strings.HasPrefix(key, kueue.Group+"/") || key == multusNetworks || key == "$patch"
		})
		return all
	}
	return metav1.ObjectMeta{Labels: gather(o.Labels, "labels"), Annotations: gather(o.Annotations, "annotations")}
}
