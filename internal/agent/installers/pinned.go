package installers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/envcache"
	"github.com/stintml/stint/internal/agent/launch"
)

// pinned returns the path of the pinned release in the cache, and fetches it if it is not there.
func (t tool) pinned(ctx context.Context, replica *launch.Replica, env map[string]string, from registry) (string, error) {
	dir := filepath.Join(replica.CacheDir, "tools", t.name+"-"+t.version+"-"+platform)
	program := filepath.Join(dir, "bin", t.name)
	if t.isIn(dir) {
		return program, nil
	}
	unlock, err := envcache.Lock(ctx, dir+".lock", func() {
		fmt.Fprintf(replica.Log, "stint: waiting for another job that is fetching %s\n", t.name)
	})
	if err != nil {
		return "", err
	}
	defer unlock()
	if t.isIn(dir) {
		return program, nil
	}
	fmt.Fprintf(replica.Log, "stint: this node has no %s, so fetching %s %s from %s\n", t.wanted(), t.name, t.version, from.host())
	if err := t.install(ctx, replica, env, from, dir); err != nil {
		return "", fmt.Errorf("fetching %s %s: %w", t.name, t.version, t.advise(err, from))
	}
	return program, nil
}

// isIn reports whether dir holds every file of the release. A site that purges old files may have taken some.
func (t tool) isIn(dir string) bool {
	for _, pkg := range t.packages[platform] {
		for _, place := range pkg.files {
			if _, err := os.Stat(filepath.Join(dir, place)); err != nil {
				return false
			}
		}
	}
	return true
}

// install unpacks the release beside dir and then renames it, so that dir is never half made.
func (t tool) install(ctx context.Context, replica *launch.Replica, env map[string]string, from registry, dir string) error {
	removeAbandoned(dir)
	scratch, err := os.MkdirTemp(filepath.Dir(dir), filepath.Base(dir)+partial)
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	client := newClient(env)
	defer client.CloseIdleConnections()
	unpacked := filepath.Join(scratch, "unpacked")
	archive := filepath.Join(scratch, "download")
	for _, pkg := range t.packages[platform] {
		if err := download(ctx, client, from, pkg, archive); err != nil {
			return err
		}
		if err := unpack(archive, pkg, unpacked); err != nil {
			return err
		}
	}
	if t.versionOf(ctx, replica, env, filepath.Join(unpacked, "bin", t.name)) == nil {
		return fmt.Errorf("it does not run on this node, which may lack glibc or forbid programs in %s", filepath.Dir(dir))
	}
	// Where locks do not reach across nodes, another node may have finished first.
	if t.isIn(dir) {
		return nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.Rename(unpacked, dir); err != nil && !t.isIn(dir) {
		return err
	}
	return nil
}

// advise adds the ways out to an error of [tool.install].
func (t tool) advise(err error, from registry) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	install := fmt.Sprintf("install %s on the node or in the image (%s)", t.wanted(), t.website)
	if _, failed := errors.AsType[*registryError](err); failed {
		return fmt.Errorf("%w. Name a mirror that works from this node with %s, or %s", err, from.flag, install)
	}
	return fmt.Errorf("%w. You can also %s", err, install)
}

// partial follows a release's name in the name of a folder in which it is being fetched.
const partial = ".partial-"

// removeAbandoned removes what killed downloads left beside dir. A recent folder may be another node's, and in use.
func removeAbandoned(dir string) {
	entries, _ := os.ReadDir(filepath.Dir(dir))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), filepath.Base(dir)+partial) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.RemoveAll(filepath.Join(filepath.Dir(dir), entry.Name()))
		}
	}
}
