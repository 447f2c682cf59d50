// Package stint runs machine-learning training jobs on the local machine,
// Kubernetes, Slurm, AWS Batch and OCI Data Science, the same way on each.
//
// A [Client] submits a [job.Spec] to a target and returns a [Job], through
// which the job is followed, fetched and stopped. The stint command is a thin
// layer over this package and shares its configuration and its jobs.
package stint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/home"
	"github.com/stintml/stint/internal/client/programs"
	"github.com/stintml/stint/internal/specfile/config"
	"github.com/stintml/stint/job"
)

// Options configures a [Client].
type Options struct {
	// Backends are the kinds of target that can be used: all.Backends(), or fewer for a smaller program.
	Backends []driver.Backend
	// Home holds config.yaml and all state. The default is STINT_HOME, or else the XDG folders.
	Home string
	// BinDir is where to look first for the stint command and its agents,
	// before the running executable's folder and PATH.
	BinDir string
	// Notify receives what stint has to say that is not an error. It may be called concurrently.
	Notify func(message string)
	// Progress receives the progress of slow work, in bytes. It may be called concurrently, also for different tasks.
	// A task's total may be corrected as it goes, and the task is over when done reaches it.
	Progress func(task string, done, total int64)
	// Logger receives debug output.
	Logger *slog.Logger
}

// Client runs jobs on a target. It is safe for concurrent use.
type Client struct {
	*shared
	// chosen is what On was given. Without a name, the default target is used
	// and a job is also looked for where it was submitted.
	chosen place
}

// place is where jobs are: a target and, optionally, a namespace in it.
type place struct{ target, namespace string }

// shared is common to a Client and those made from it by On.
type shared struct {
	options  Options
	paths    home.Paths
	config   *config.Config
	programs *programs.Finder

	mu      sync.Mutex
	drivers map[place]driver.Driver
	// secretJobFiles are the job files that LoadSpec has found a secret in.
	secretJobFiles []string
}

// New reads the configuration. It reaches no backend.
func New(options Options) (*Client, error) {
	if len(options.Backends) == 0 {
		return nil, job.Errorf(job.ErrInvalid, "no backends: set Options.Backends, for example to all.Backends()")
	}
	if options.Notify == nil {
		options.Notify = func(string) {}
	}
	if options.Progress == nil {
		options.Progress = func(string, int64, int64) {}
	}
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	paths, err := home.Find(options.Home)
	if err != nil {
		return nil, err
	}
	cfg, err := config.Load(paths.ConfigFile, options.Backends)
	if err != nil {
		return nil, err
	}
	paths.StateDir = cmp.Or(cfg.StateDir, paths.StateDir)
	return &Client{shared: &shared{
		options: options, paths: paths, config: cfg,
		programs: &programs.Finder{Dir: options.BinDir},
		drivers:  map[place]driver.Driver{},
	}}, nil
}

// On returns a Client for another target or namespace. An empty argument keeps
// c's choice. The two share their connections, so closing one closes both.
func (c *Client) On(target, namespace string) *Client {
	return &Client{shared: c.shared, chosen: place{cmp.Or(target, c.chosen.target), cmp.Or(namespace, c.chosen.namespace)}}
}

// Close releases the connections. Jobs go on running.
func (c *Client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, d := range c.drivers {
		errs = append(errs, d.Close())
	}
	clear(c.drivers)
	return errors.Join(errs...)
}

func (c *Client) place() place {
	return place{cmp.Or(c.chosen.target, c.config.Default), c.chosen.namespace}
}

func (s *shared) unknownTarget(name string) error {
	return job.Errorf(job.ErrInvalid, "no target %q: there are %s, and `stint target add` makes another",
		name, strings.Join(slices.Sorted(maps.Keys(s.config.Targets)), ", "))
}

// backend returns a target's backend, or the zero value if there is no such target.
func (s *shared) backend(target string) driver.Backend {
	for _, backend := range s.options.Backends {
		if backend.Name == s.config.Targets[target].Backend {
			return backend
		}
	}
	return driver.Backend{}
}

func (s *shared) driver(at place) (driver.Driver, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d, ok := s.drivers[at]; ok {
		return d, nil
	}
	backend := s.backend(at.target)
	if backend.Open == nil {
		return nil, s.unknownTarget(at.target)
	}
	target := s.config.Targets[at.target]
	d, err := backend.Open(driver.Target{
		Name: at.target, Namespace: at.namespace, Settings: target.Settings, Queue: target.Queue, Defaults: overlay(target.Defaults, job.Spec{}),
		StateDir: filepath.Join(s.paths.StateDir, "targets", at.target),
		Programs: s.programs, Notify: s.options.Notify, Progress: s.options.Progress, Logger: s.options.Logger.With("target", at.target),
	})
	if err != nil {
		return nil, fmt.Errorf("target %q: %w", at.target, err)
	}
	if at.namespace != "" && !d.Capabilities().Has(driver.Namespaces) {
		advice := "leave out -n"
		for _, other := range s.options.Backends {
			if text := other.Advice[driver.Namespaces]; text != "" {
				advice += ", or " + text
			}
		}
		return nil, errors.Join(job.Errorf(job.ErrUnsupported, "target %q has no namespaces: %s", at.target, advice), d.Close())
	}
	s.drivers[at] = d
	return d, nil
}

func (s *shared) notifyf(format string, args ...any) { s.options.Notify(fmt.Sprintf(format, args...)) }

func (s *shared) progress(task string) func(done, total int64) {
	return func(done, total int64) { s.options.Progress(task, done, total) }
}

// Target describes a configured place to run jobs.
type Target struct {
	Name    string `json:"name"`
	Backend string `json:"backend"`
	Default bool   `json:"default"`
	// Implicit marks a target that exists without being in the configuration.
	Implicit bool `json:"implicit"`
	// Defaults is what a job on the target starts from.
	Defaults job.Spec `json:"defaults,omitzero"`
}

// Targets lists the targets by name.
func (c *Client) Targets() []Target {
	var targets []Target
	for _, name := range slices.Sorted(maps.Keys(c.config.Targets)) {
		t := c.config.Targets[name]
		defaults := overlay(t.Defaults, job.Spec{})
		defaults.Queue = cmp.Or(defaults.Queue, t.Queue)
		targets = append(targets, Target{
			Name: name, Backend: t.Backend, Default: name == c.config.Default, Implicit: t.Implicit, Defaults: defaults,
		})
	}
	return targets
}

// Target describes the target that c uses.
func (c *Client) Target() (Target, error) {
	for _, t := range c.Targets() {
		if t.Name == c.place().target {
			return t, nil
		}
	}
	return Target{}, c.unknownTarget(c.place().target)
}

// Capabilities says what c's target can do.
func (c *Client) Capabilities() (driver.Capabilities, error) {
	d, err := c.driver(c.place())
	if err != nil {
		return driver.Capabilities{}, err
	}
	return d.Capabilities(), nil
}

// Queues reports on the target's queues.
func (c *Client) Queues(ctx context.Context) ([]job.Queue, error) {
	return ask(ctx, c, driver.QueueLister.Queues, unsupported("list queues"))
}

// Nodes reports on the target's machines and who holds their GPUs.
func (c *Client) Nodes(ctx context.Context) ([]job.Node, error) {
	return ask(ctx, c, driver.NodeLister.Nodes, unsupported("list nodes"))
}

// Doctor tests the target's set-up without running a job.
func (c *Client) Doctor(ctx context.Context) ([]job.Check, error) {
	return ask(ctx, c, driver.Inspector.Doctor, nil)
}

// ask calls a method of the optional interface I. If the driver lacks I, it returns an empty list and otherwise.
func ask[I, T any](ctx context.Context, c *Client, question func(I, context.Context) ([]T, error), otherwise error) ([]T, error) {
	d, err := c.driver(c.place())
	if err != nil {
		return nil, err
	}
	able, ok := d.(I)
	if !ok {
		return []T{}, otherwise
	}
	answer, err := question(able, ctx)
	if answer == nil {
		answer = []T{}
	}
	return answer, err
}
