package stint

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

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
