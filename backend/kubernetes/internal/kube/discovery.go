package kube

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/cache"
)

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
	var groups struct {
		Items []struct {
			Metadata struct{ Name string }
			Versions []struct {
				Version   string
				Resources []struct {
					Resource, Scope string
					ResponseKind    struct{ Kind string }
				}
			}
		}
	}
	err = a.Do(ctx, Request{Path: "/apis", Accept: acceptDiscovery}, &groups)
	for _, group := range groups.Items {
		for _, version := range group.Versions {
			for _, r := range version.Resources {
				resources = append(resources, Resource{group.Metadata.Name, version.Version, r.Resource, r.ResponseKind.Kind, r.Scope == "Cluster"})
			}
		}
	}
	return resources, err
}
