package kube

import (
	"cmp"
	"context"
	"net/url"
	"path"
	"sync"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/stintml/stint/backend/kubernetes/internal/cache"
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

func TimeOf(t *metav1.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC())
}

const (
	DiscoveryLifetime = 10 * time.Minute
	acceptDiscovery   = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
)

// discovery caches, in memory and on disk, which resources the cluster serves outside the core group.
type discovery struct {
	dir string

	mu     sync.Mutex
	served servedResources
}

type servedResources struct {
	Asked     time.Time
	Resources []Resource
}

// Lookup returns the first of versions in which a resource is served, or with
// none given the preferred one. The answer may be some minutes old.
func (a *Client) Lookup(ctx context.Context, group, plural string, versions ...string) (Resource, bool, error) {
	return a.search(ctx, DiscoveryLifetime, group, plural, versions)
}

// Require is like Lookup, but refreshes the cache before it reports that a resource is missing.
func (a *Client) Require(ctx context.Context, group, plural string, versions ...string) (Resource, bool, error) {
	if r, ok, err := a.Lookup(ctx, group, plural, versions...); ok || err != nil {
		return r, ok, err
	}
	return a.search(ctx, time.Second, group, plural, versions)
}

func (a *Client) search(ctx context.Context, maxAge time.Duration, group, plural string, versions []string) (Resource, bool, error) {
	all, err := a.Resources(ctx, maxAge)
	if len(versions) == 0 {
		versions = []string{""}
	}
	for _, version := range versions {
		for _, r := range all {
			if r.Group == group && r.Plural == plural && r.Version == cmp.Or(version, r.Version) {
				return r, true, nil
			}
		}
	}
	return Resource{}, false, err
}

// Resources returns all that is served, as it was at most maxAge ago.
func (a *Client) Resources(ctx context.Context, maxAge time.Duration) ([]Resource, error) {
	conn, err := a.connect()
	if err != nil {
		return nil, err
	}
	c := &a.discovery
	c.mu.Lock()
	defer c.mu.Unlock()
	file := cache.File(c.dir, "resources", conn.server.String())
	if c.served.Asked.IsZero() {
		cache.Read(file, &c.served)
	}
	if time.Since(c.served.Asked).Abs() > maxAge {
		resources, err := a.discover(ctx)
		if err != nil {
			return nil, err
		}
		c.served = servedResources{time.Now(), resources}
		cache.Write(file, c.served)
	}
	return c.served.Resources, nil
}

func (a *Client) discover(ctx context.Context) (resources []Resource, err error) {
	var groups apidiscoveryv2.APIGroupDiscoveryList
	err = a.Do(ctx, Request{Path: "/apis", Accept: acceptDiscovery}, &groups)
	for _, group := range groups.Items {
		for _, version := range group.Versions {
			for _, r := range version.Resources {
				kind := cmp.Or(r.ResponseKind, &metav1.GroupVersionKind{}).Kind
				resources = append(resources, Resource{group.Name, version.Version, r.Resource, kind, r.Scope == apidiscoveryv2.ScopeCluster})
			}
		}
	}
	return resources, err
}
