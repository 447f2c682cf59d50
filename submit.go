package stint

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/protocol/placeholder"
	"github.com/stintml/stint/internal/snapshot"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// SubmitOptions configures [Client.Submit] and [Client.DryRun].
type SubmitOptions struct {
	// Attached promises that the caller will wait for the job and pull its
	// results, which lets a target with no storage hand them over.
	Attached bool
	// NoDefaults takes the Spec as it is. Otherwise the target's defaults fill in its zero fields.
	NoDefaults bool
	// Environ is the environment that secrets are read from and a local job
	// inherits. The default is this process's.
	Environ []string
}

// Submit checks the spec, snapshots its folder and hands it to the target. It
// returns once the target has recorded the job.
func (c *Client) Submit(ctx context.Context, spec job.Spec, options SubmitOptions) (*Job, error) {
	// A file that is saved between the scan and the packing spoils the snapshot.
	const tries = 3
	for try := 1; ; try++ {
		j, err := c.submitOnce(ctx, spec, options)
		if try == tries || !errors.Is(err, snapshot.ErrChanged) {
			return j, err
		}
	}
}

func (c *Client) submitOnce(ctx context.Context, spec job.Spec, options SubmitOptions) (*Job, error) {
	req, parts, err := c.request(ctx, spec, options, false)
	if err != nil {
		return nil, err
	}
	return parts.send(ctx, req, func(req *driver.Request) (*Job, error) { return c.submit(ctx, c.place(), req) })
}

// DryRun returns what [Client.Submit] would send, and creates nothing.
func (c *Client) DryRun(ctx context.Context, spec job.Spec, options SubmitOptions) (driver.Preview, error) {
	req, parts, err := c.request(ctx, spec, options, true)
	if err != nil {
		return driver.Preview{}, err
	}
	req = parts.addTo(req)
	d, err := c.driver(c.place())
	if err != nil {
		return driver.Preview{}, err
	}
	submission, err := d.Render(ctx, req)
	if err != nil {
		return driver.Preview{}, err
	}
	return submission.Preview(), nil
}

func (s *shared) submit(ctx context.Context, at place, req *driver.Request) (*Job, error) {
	d, err := s.driver(at)
	if err != nil {
		return nil, err
	}
	req.Code.Variables = inheritedNames(req)
	submission, err := d.Render(ctx, req)
	if err != nil {
		return nil, err
	}
	status, err := submission.Submit(ctx)
	if err != nil {
		return nil, err
	}
	if req.Spec.Native != nil && status.Namespace != "" {
		// A manifest may name a namespace other than the target's.
		at.namespace = status.Namespace
		if d, err = s.driver(at); err != nil {
			return nil, err
		}
	}
	j := s.newJob(at, d, status)
	if !d.Capabilities().Has(driver.SameMachine) {
		if err := s.remember(j.Seen()); err != nil {
			s.notifyf("could not note where %s runs, so other commands will need --on %s: %v", j.ID(), at.target, err)
		}
	}
	return j, nil
}

// request does all that comes before the driver renders the job: defaults, checks, environment and snapshot.
// The request does not have the bundles of the parts yet.
func (c *Client) request(ctx context.Context, spec job.Spec, options SubmitOptions, dryRun bool) (*driver.Request, *shipment, error) {
	d, err := c.driver(c.place())
	if err != nil {
		return nil, nil, err
	}
	parts := newShipment(c.place(), d)
	req, err := c.prepare(ctx, spec, options, dryRun, parts)
	return req, parts, err
}

func (c *Client) prepare(ctx context.Context, spec job.Spec, options SubmitOptions, dryRun bool, parts *shipment) (*driver.Request, error) {
	target, err := c.Target()
	if err != nil {
		return nil, err
	}
	capabilities, err := c.Capabilities()
	if err != nil {
		return nil, err
	}
	defaults := target.Defaults
	if options.NoDefaults || spec.Native != nil {
		target.Defaults = job.Spec{}
	}
	req := &driver.Request{Attached: options.Attached, DryRun: dryRun}
	req.Spec, err = c.ReadScript(overlay(target.Defaults, spec))
	if err != nil {
		return nil, err
	}
	envFiles := req.Spec.EnvFiles
	if err := mergeEnvFiles(&req.Spec); err != nil {
		return nil, err
	}
	var supplied driver.Supplied
	if supplies := c.backend(target.Name).Supplies; supplies != nil {
		supplied = supplies(&req.Spec)
	}
	if err := req.Spec.ValidateFor(supplied.Command); err != nil {
		return nil, err
	}
	if err := c.checkScript(&req.Spec); err != nil {
		return nil, err
	}
	if err := checkCapabilities(&req.Spec, target.Name, capabilities); err != nil {
		return nil, err
	}
	// A sweep key that reaches the job nowhere is most often a typing mistake.
	unused, err := placeholder.Check(&req.Spec, strictyaml.Suggest)
	for _, key := range unused {
		// A script reads its array's index from the environment.
		if req.Spec.Sbatch == nil || key != sbatch.TaskKey {
			c.notifyf("sweep key %s changes nothing: write {{%[1]s}} in an argument or an env value", key)
		}
	}
	if err != nil {
		return nil, err
	}
	if req.Spec.ID == "" && !supplied.ID {
		req.Spec.ID = naming.NewID()
	}
	if req.Spec.Name == "" && req.Spec.Native == nil {
		req.Spec.Name = defaultName(&req.Spec)
	}
	if err := c.addPrivate(req, options.Environ, capabilities); err != nil {
		return nil, err
	}
	if err := c.resolveReferences(ctx, &req.Spec); err != nil {
		return nil, err
	}
	if supplied.Code || req.Spec.Native != nil {
		return req, nil
	}
	deps := depsChooser{shared: c.shared, req: req, capabilities: capabilities, supplied: supplied, environ: options.Environ, defaults: defaults}
	if deps.environ == nil {
		deps.environ = os.Environ()
	}
	return req, c.whileConnecting(ctx, req, func() error { return c.addCode(ctx, req, deps, parts, c.secretFiles(req, envFiles)) })
}

// resolveReferences replaces the names and prefixes of other jobs with their IDs.
func (c *Client) resolveReferences(ctx context.Context, spec *job.Spec) error {
	here := c.On(c.place().target, "")
	for i, ref := range spec.After {
		other, err := here.Find(ctx, ref)
		if err != nil {
			return fmt.Errorf("--after: %w", err)
		}
		spec.After[i] = other.ID()
	}
	if spec.Resume == "" {
		return nil
	}
	other, err := here.Find(ctx, spec.Resume)
	if err != nil {
		return fmt.Errorf("--resume: %w", err)
	}
	if other.seen.Sweep != nil {
		return job.Errorf(job.ErrInvalid, "--resume: %s is a sweep; name one of its trials, such as %s", other.ID(), job.TrialID(other.ID(), 0))
	}
	spec.Resume = other.ID()
	return other.checkResumable(ctx, spec)
}

// defaultName names a job after what it runs: "train" for `python train.py`.
func defaultName(spec *job.Spec) string {
	bareName := func(file string) string { return strings.TrimSuffix(path.Base(file), path.Ext(file)) }
	name := "job"
	args := spec.ResolvedRoles()[0].Command.Args
	switch {
	case spec.Notebook != nil:
		name = bareName(spec.Notebook.Path)
	case spec.Python != nil && spec.Python.Module+spec.Python.Function != "":
		name = spec.Python.Module + path.Base(spec.Python.Function)
		name = strings.TrimSuffix(name, ".")
	case len(args) > 0:
		if !strings.HasPrefix(args[0], "-") { // a flag is for an entrypoint
			name = filepath.Base(args[0])
		}
		for _, arg := range args {
			isScript := slices.Contains([]string{".py", ".sh"}, path.Ext(arg))
			if isScript && !strings.ContainsAny(arg, " \n=") {
				name = bareName(arg)
				break
			}
		}
	}
	if (&job.Spec{Name: name, Command: job.Args("true")}).Validate() != nil || name == "" {
		return "job"
	}
	return name
}
