// Package config reads and edits config.yaml, which names the targets.
package config

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/internal/specfile/jobfile"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

const (
	// version is the newest format of the file.
	version = 1
	// fallbackTarget is the default where the file names none.
	fallbackTarget = "local"
	maxNameLength  = 63
)

// Config is a user's configuration.
type Config struct {
	// Default is the target to use when none is named.
	Default string
	// StateDir is absolute, or empty if the file gives none.
	StateDir string
	// Targets includes the implicit ones.
	Targets map[string]Target
}

// Target is one place to run jobs.
type Target struct {
	Name, Backend, Queue, Grafana string
	// Implicit marks a target that is not in the file.
	Implicit bool
	// Defaults is what a job's file and flags override.
	Defaults job.Spec
	// Settings is the value from [driver.Backend.Settings], filled in.
	Settings any
}

type fileKeys struct {
	Version  int                   `json:"version"`
	Default  string                `json:"default"`
	StateDir string                `json:"stateDir"`
	Targets  map[string]*yaml.Node `json:"targets"`
}

// targetKeys are those of every backend.
type targetKeys struct {
	Backend  string     `json:"backend"`
	Queue    string     `json:"queue"`
	Grafana  string     `json:"grafana"`
	Defaults *yaml.Node `json:"defaults"`
}

// Load reads the file at path. Without one there are the implicit targets.
func Load(path string, backends []driver.Backend) (*Config, error) {
	text, err := read(path)
	if err != nil {
		return nil, err
	}
	return parse(path, text, backends)
}

// Lookup returns a target by name, or the default for "".
func (c *Config) Lookup(name string) (Target, error) {
	name = cmp.Or(name, c.Default)
	target, ok := c.Targets[name]
	if !ok {
		return Target{}, job.Errorf(job.ErrNotFound, "no target is named %q%s: `stint target add` makes one", name, c.hint(name))
	}
	return target, nil
}

func (c *Config) hint(name string) string {
	return strictyaml.Hint(name, slices.Sorted(maps.Keys(c.Targets)))
}

func read(path string) ([]byte, error) {
	text, err := textfile.Load(path, strictyaml.MaxSize)
	return text, ignore.Missing(err)
}

func parse(path string, text []byte, backends []driver.Backend) (*Config, error) {
	c := &Config{Default: fallbackTarget, Targets: map[string]Target{}}
	for _, b := range backends {
		if b.Implicit {
			c.Targets[b.Name] = Target{Name: b.Name, Backend: b.Name, Implicit: true, Settings: newSettings(b)}
		}
	}
	root, err := strictyaml.Parse(path, text)
	if err != nil {
		return nil, err
	} else if root == nil {
		return c, nil
	}
	if err := strictyaml.CheckVersion(path, root, version); err != nil {
		return nil, err
	}
	d := &strictyaml.Decoder{File: path}
	var keys fileKeys
	if err := d.Decode(strictyaml.WithoutExtensions(root), &keys); err != nil {
		return nil, err
	}
	for name, n := range strictyaml.Pairs(strictyaml.Lookup(root, "targets")) {
		if err := checkName(name.Value); err != nil {
			return nil, d.Errorf(name, "%w", err)
		}
		c.Targets[name.Value], err = decodeTarget(path, name, n, backends)
		if err != nil {
			return nil, err
		}
	}
	if _, ok := c.Targets[keys.Default]; !ok && keys.Default != "" {
		return nil, d.Errorf(strictyaml.Lookup(root, "default"), "default: no target is named %q%s", keys.Default, c.hint(keys.Default))
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	c.Default = cmp.Or(keys.Default, c.Default)
	c.StateDir = textfile.Resolve(dir, keys.StateDir)
	return c, nil
}

func decodeTarget(path string, name, n *yaml.Node, backends []driver.Backend) (Target, error) {
	d := &strictyaml.Decoder{File: path}
	// A target that is named after a backend need not say so again.
	backendName := cmp.Or(strictyaml.Lookup(n, "backend"), name)
	backend, err := findBackend(backends, backendName.Value)
	if err != nil && backendName == name {
		return Target{}, d.Errorf(name, "target %q needs a backend: one of %s", name.Value, strings.Join(backendNames(backends), ", "))
	} else if err != nil {
		return Target{}, d.Errorf(backendName, "%w", err)
	}
	t := Target{Name: name.Value, Backend: backend.Name, Settings: newSettings(backend)}
	var keys targetKeys
	outs := []any{&keys}
	if t.Settings != nil {
		outs = append(outs, t.Settings)
	}
	key := "targets." + t.Name
	if err := d.At(key, func() error { return d.DecodeInline(n, outs...) }); err != nil {
		return Target{}, err
	}
	t.Queue = keys.Queue
	t.Grafana = keys.Grafana
	if keys.Defaults == nil {
		return t, nil
	}
	if id := strictyaml.Lookup(keys.Defaults, "id"); id != nil {
		return Target{}, d.Errorf(id, "%s.defaults: an id belongs to one job, and cannot be a default", key)
	}
	err = jobfile.DecodeSpec(path, key+".defaults", keys.Defaults, &t.Defaults)
	return t, err
}

func newSettings(b driver.Backend) any {
	if b.Settings == nil {
		return nil
	}
	return b.Settings()
}

func findBackend(backends []driver.Backend, name string) (driver.Backend, error) {
	names := backendNames(backends)
	if i := slices.Index(names, name); i >= 0 {
		return backends[i], nil
	}
	return driver.Backend{}, job.Errorf(job.ErrInvalid, "unknown backend %q%s", name, strictyaml.Hint(name, names))
}

func backendNames(backends []driver.Backend) []string {
	names := make([]string, len(backends))
	for i, b := range backends {
		names[i] = b.Name
	}
	return names
}

// checkName keeps to names that are safe as a folder's, since each target has one.
func checkName(name string) error {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if name == "" || len(name) > maxNameLength || !strings.Contains(alphanumeric, name[:1]) || strings.Trim(name, alphanumeric+"._-") != "" {
		return job.Errorf(job.ErrInvalid, "%q cannot name a target: use up to %d letters, digits and . _ -, starting with a letter or digit", name, maxNameLength)
	}
	return nil
}
