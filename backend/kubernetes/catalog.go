package kubernetes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	catalogLifetime = 10 * time.Minute
	acceptDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	cacheVersion    = 1
)

// catalog knows which resources the cluster serves outside the core group. It
// asks with one request, and keeps the answer on disk for a while.
type catalog struct {
	api *api
	dir string

	mu     sync.Mutex
	served servedResources
}

type servedResources struct {
	Asked     time.Time
	Resources []resource
}

// lookup returns the first of versions in which a resource is served, or with
// none given the preferred one. The answer may be some minutes old.
func (c *catalog) lookup(ctx context.Context, group, plural string, versions ...string) (resource, bool, error) {
	return c.search(ctx, catalogLifetime, group, plural, versions)
}

// require is like lookup, but asks again before it says no.
func (c *catalog) require(ctx context.Context, group, plural string, versions ...string) (resource, bool, error) {
	if r, ok, err := c.lookup(ctx, group, plural, versions...); ok || err != nil {
		return r, ok, err
	}
	return c.search(ctx, time.Second, group, plural, versions)
}

func (c *catalog) search(ctx context.Context, maxAge time.Duration, group, plural string, versions []string) (resource, bool, error) {
	all, err := c.resources(ctx, maxAge)
	if len(versions) == 0 {
		versions = []string{""}
	}
	for _, version := range versions {
		if i := slices.IndexFunc(all, func(r resource) bool {
			return r.Group == group && r.Plural == plural && (version == "" || r.Version == version)
		}); i >= 0 {
			return all[i], true, nil
		}
	}
	return resource{}, false, err
}

// resources returns all that is served, as it was at most maxAge ago.
func (c *catalog) resources(ctx context.Context, maxAge time.Duration) ([]resource, error) {
	conn, err := c.api.connect()
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	file := cacheFile(c.dir, "resources", conn.server.String())
	if c.served.Asked.IsZero() {
		readCache(file, &c.served)
	}
	if time.Since(c.served.Asked).Abs() > maxAge {
		resources, err := c.discover(ctx)
		if err != nil {
			return nil, err
		}
		c.served = servedResources{time.Now(), resources}
		writeCache(file, c.served)
	}
	return c.served.Resources, nil
}

func (c *catalog) discover(ctx context.Context) (resources []resource, err error) {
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
	err = c.api.do(ctx, request{path: "/apis", accept: acceptDiscovery}, &groups)
	for _, group := range groups.Items {
		for _, version := range group.Versions {
			for _, r := range version.Resources {
				resources = append(resources, resource{group.Metadata.Name, version.Version, r.Resource, r.ResponseKind.Kind, r.Scope == "Cluster"})
			}
		}
	}
	return resources, err
}

// cacheFile names a file that only saves time: losing it loses nothing.
func cacheFile(dir, name, key string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, "cache", fmt.Sprintf("%s-v%d-%.8x.json", name, cacheVersion, sha256.Sum256([]byte(key))))
}

func readCache(file string, into any) bool {
	data, err := os.ReadFile(file)
	return err == nil && json.Unmarshal(data, into) == nil
}

func writeCache(file string, value any) {
	data, err := json.Marshal(value)
	if err != nil || file == "" || os.MkdirAll(filepath.Dir(file), 0o700) != nil {
		return
	}
	temp, err := os.CreateTemp(filepath.Dir(file), ".new-")
	if err != nil {
		return
	}
	defer os.Remove(temp.Name())
	if _, err := temp.Write(data); temp.Close() == nil && err == nil {
		_ = os.Rename(temp.Name(), file)
	}
}
