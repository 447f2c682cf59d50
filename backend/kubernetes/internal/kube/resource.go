package kube

import (
	"maps"
	"net/url"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Resource is a type of object, in one version.
type Resource struct {
	Group, Version, Plural, Kind string
	// ClusterWide says that its objects are in no namespace.
	ClusterWide bool
}

var (
	Pods          = Resource{Version: "v1", Plural: "pods", Kind: "Pod"}
	ConfigMaps    = Resource{Version: "v1", Plural: "configmaps", Kind: "ConfigMap"}
	Secrets       = Resource{Version: "v1", Plural: "secrets", Kind: "Secret"}
	Services      = Resource{Version: "v1", Plural: "services", Kind: "Service"}
	eventResource = Resource{Version: "v1", Plural: "events", Kind: "Event"}
	Claims        = Resource{Version: "v1", Plural: "persistentvolumeclaims", Kind: "PersistentVolumeClaim"}
	nodeResource  = Resource{Version: "v1", Plural: "nodes", Kind: "Node", ClusterWide: true}
	Jobs          = Resource{Group: "batch", Version: "v1", Plural: "jobs", Kind: "Job"}
)

func (r Resource) APIVersion() string { return path.Join(r.Group, r.Version) }

// Path returns the address of an object, or with no name of its collection.
// With no namespace the collection spans them all.
func (r Resource) Path(namespace string, name ...string) string {
	parts := []string{"/apis", r.APIVersion()}
	if r.Group == "" {
		parts[0] = "/api"
	}
	if namespace != "" && !r.ClusterWide {
		parts = append(parts, "namespaces", namespace)
	}
	parts = append(parts, r.Plural)
	for _, element := range name {
		parts = append(parts, url.PathEscape(element))
	}
	return path.Join(parts...)
}

func IsLabel(text string) bool { return len(validation.IsDNS1123Label(text)) == 0 }
func IsName(text string) bool  { return len(validation.IsDNS1123Subdomain(text)) == 0 }

// PartSize keeps a ConfigMap or Secret under the limit of 1 MiB.
const PartSize = 1000 << 10

// Merged returns a new map in which the later ones win.
func Merged(all ...map[string]string) map[string]string {
	out := map[string]string{}
	for _, m := range all {
		maps.Copy(out, m)
	}
	return out
}

func TimeOf(t *metav1.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC())
}
