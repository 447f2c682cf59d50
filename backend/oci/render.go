package oci

import (
	"cmp"
	"context"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/protocol/plan"
	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
)

const (
	// nodeRoot is on the node's block storage.
	nodeRoot = "/home/datascience/stint"
	// maxRuntime is the longest that the service lets a run last, in minutes.
	maxRuntime = 30 * 24 * 60
	// setupAllowance is added for each attempt when the service's time limit is worked out.
	setupAllowance = time.Hour
	// startTimeout is longer than elsewhere, because each node is provisioned and fetches its image by itself.
	startTimeout = 30 * time.Minute
	// maxTrials limits a sweep, because all its runs start at once.
	maxTrials = 500
	maxTags   = 10
)

// rendering holds the state of translating one request into OCI's requests.
type rendering struct {
	*cloudDriver
	req *driver.Request
	// options is the spec's oci section, with the target's settings as defaults.
	options job.OCI
	// plan is nil for a job that runs without the agent.
	plan   *plan.Plan
	groups []nodeGroup
	mounts mounts
	agents []lifecycle.Agent
	checks.Findings
}

// nodeGroup is nodes that have the same machine and image.
type nodeGroup struct {
	machine
	// role is empty where one group has every node.
	role, image, agent string
	count              int
}

func (d *cloudDriver) Render(ctx context.Context, req *driver.Request) (driver.Submission, error) {
	r := d.newRendering(req)
	if r.options.Job != "" {
		return r.furtherRun(ctx)
	}
	if usesImageEntrypoint(&req.Spec) {
		return r.imageJob()
	}
	if err := r.prepare(); err != nil {
		return nil, err
	}
	return &submission{rendering: r, job: r.jobDetails(), runs: r.runDetails(nil)}, nil
}

func (d *cloudDriver) newRendering(req *driver.Request) *rendering {
	o := deref(req.Spec.OCI)
	o.Compartment = cmp.Or(o.Compartment, d.settings.Compartment)
	o.Project = cmp.Or(o.Project, d.settings.Project)
	o.Subnet = cmp.Or(o.Subnet, d.settings.Subnet)
	if o.LogGroup == "" {
		o.LogGroup = d.settings.LogGroup
		o.Log = cmp.Or(o.Log, d.settings.Log)
	}
	return &rendering{cloudDriver: d, req: req, options: o}
}

// prepare works out the plan, the nodes and the mounts, and reports all that is wrong at once.
func (r *rendering) prepare() error {
	r.checkSettings()
	r.checkTags()
	spec := r.req.Spec
	spec.StartTimeout = cmp.Or(spec.StartTimeout, job.Duration(startTimeout))
	r.plan = &plan.Plan{Spec: spec, Code: r.req.Code, Target: r.target.Name, Site: plan.Site{
		Root: nodeRoot, Mirror: storageMount, Platform: plan.OCI, FramedLog: r.options.LogGroup != "", RetryInPlace: true, Notifies: true,
	}}
	if len(r.req.Secrets) > 0 {
		// Every job of the target has the bucket mounted, so secrets stay there only until they are read.
		name := lifecycle.SecretsFile(spec.ID)
		if spec.Sweep != nil {
			name = lifecycle.TrialSecretsFile(spec.ID, "{{trial}}")
		}
		r.plan.Site.PrivateFile = path.Join(storageMount, name)
		r.plan.Site.ErasePrivateEarly = true
		r.plan.Site.ErasePrivate = spec.Sweep == nil
	}
	r.RefuseIf(spec.Sweep.Len() > maxTrials, "a sweep on OCI may have up to %d trials, since they all start at once: split it", maxTrials)
	r.RefuseIf(spec.Timeout.Std() > maxRuntime*time.Minute, "the timeout is %s, and OCI ends a run after 30 days", spec.Timeout)
	if spec.Timeout == 0 {
		r.Noticef("OCI ends a run after 30 days; --timeout sets a shorter limit")
	} else if spec.Timeout.Std().Minutes()*float64(spec.Retries+1) > maxRuntime {
		r.Noticef("OCI ends the run once its attempts have run for 30 days in all, so a retry may be cut short")
	}
	r.checkProgram(&spec)
	r.chooseNodes(&r.plan.Spec)
	r.chooseConda(&r.plan.Spec)
	r.chooseMounts()
	if len(r.Problems) == 0 {
		r.findAgents()
		r.findObjectStorage()
	}
	return r.Report(r.target.Notify)
}

func (r *rendering) checkSettings() {
	o := r.options
	var missing []string
	for name, value := range map[string]string{"compartment": o.Compartment, "project": o.Project, "storage": r.settings.Storage} {
		if value == "" {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	r.RefuseIf(len(missing) > 0, "target %q needs these settings in config.yaml: %s", r.target.Name, strings.Join(missing, ", "))
	for _, id := range []struct{ name, value, kinds string }{
		{"compartment", o.Compartment, "compartment tenancy"}, {"project", o.Project, "datascienceproject"}, {"subnet", o.Subnet, "subnet"},
		{"logGroup", o.LogGroup, "loggroup"}, {"log", o.Log, "log"}, {"job", o.Job, jobKind}, {"imageSignature", o.ImageSignature, "containerimagesignature"},
	} {
		kinds := strings.Fields(id.kinds)
		r.RefuseIf(id.value != "" && !isOCID(id.value, kinds...), "%s is %q, and its OCID starts with ocid1.%s.", id.name, id.value, kinds[0])
	}
	r.RefuseIf(o.Log != "" && o.LogGroup == "", "log needs its logGroup too")
}

func (r *rendering) checkTags() {
	tags := r.options.FreeformTags
	r.RefuseIf(len(tags) > maxTags-2, "oci.freeformTags has %d tags: OCI allows %d, and stint uses two", len(tags), maxTags)
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		r.RefuseIf(key == "" || len(key) > 100 || strings.ContainsFunc(key, func(c rune) bool { return c <= ' ' || c == '.' || c > '~' }),
			"oci.freeformTags: key %q must be up to 100 ASCII characters with no space or period", key)
		r.RefuseIf(utf8.RuneCountInString(tags[key]) > 256, "oci.freeformTags: the value of %s is over 256 characters", key)
		r.RefuseIf(strings.HasPrefix(strings.ToLower(key), "stint-"), "oci.freeformTags: keys that start with stint- are stint's own")
	}
}

func (r *rendering) chooseNodes(spec *job.Spec) {
	spec.Roles = slices.Clone(spec.Roles)
	alike := true
	total := 0
	for _, role := range spec.ResolvedRoles() {
		m, err := chooseMachine(*role.Resources, r.options)
		r.Refuse(err)
		r.checkShapeName(m.shape)
		r.Refuse(checkImage(role.Image))
		r.groups = append(r.groups, nodeGroup{machine: m, role: role.Name, image: role.Image, count: role.Count})
		alike = alike && m == r.groups[0].machine && role.Image == r.groups[0].image
		total += role.Count
		if role.Resources.GPUs > 0 && role.Resources.InstanceType == "" && m.shape != r.options.Shape {
			r.Noticef("%s runs on %s, which has %s", role.Name, m.shape, words.Count(gpusOf(m.shape), "GPU"))
		}
		// A job sees only the GPUs that it asks for, so choosing a GPU shape counts as asking for them all.
		if role.Resources.GPUs == 0 && gpusOf(m.shape) > 0 {
			giveGPUs(spec, role, gpusOf(m.shape))
		}
	}
	if alike {
		r.groups = r.groups[:1]
		r.groups[0].role = ""
		r.groups[0].count = total
	}
	if r.plan != nil && spec.ResolvedRoles()[0].Command.IsZero() {
		python := deref(spec.Python)
		r.RefuseIf(spec.Notebook == nil && python.Module+python.Function == "" && len(spec.Entrypoint) == 0,
			"nothing to run: give a command, since a job with roles cannot use an image's own")
	}
	r.RefuseIf(r.options.ImageDigest+r.options.ImageSignature != "" && spec.Image == "", "oci.imageDigest and oci.imageSignature need an image")
}

func giveGPUs(spec *job.Spec, role job.Role, gpus int) {
	i := slices.IndexFunc(spec.Roles, func(r job.Role) bool { return r.Name == role.Name })
	if i < 0 || spec.Roles[i].Resources == nil {
		spec.Resources.GPUs = gpus
		return
	}
	spec.Roles[i].Resources = new(*role.Resources)
	spec.Roles[i].Resources.GPUs = gpus
}

func checkImage(image string) error {
	registry, _, _ := strings.Cut(image, "/")
	if image != "" && (!strings.Contains(registry, "ocir.") || strings.ContainsAny(image, "<> ")) {
		return job.Errorf(job.ErrInvalid, "OCI runs only images from its own registry, such as iad.ocir.io/TENANCY/NAME:TAG: push %q there", image)
	}
	return nil
}

func (r *rendering) chooseConda(spec *job.Spec) {
	o := &r.options
	if strings.HasPrefix(spec.Conda, "oci://") {
		o.Conda = spec.Conda
		spec.Conda = ""
	}
	r.RefuseIf(o.Conda != "" && slices.ContainsFunc(r.groups, func(g nodeGroup) bool { return g.image != "" }),
		"a conda pack and an image exclude each other: leave one out")
	if !strings.Contains(o.Conda, "://") {
		r.RefuseIf(o.CondaRegion != "", "oci.condaRegion goes with the oci:// URI of a published conda pack")
		return
	}
	pack, err := ocistore.ParseLocation("the conda pack", o.Conda)
	r.Refuse(err)
	r.RefuseIf(err == nil && pack.Prefix == "", "the conda pack %s names a bucket, not an object", o.Conda)
	o.CondaRegion = cmp.Or(o.CondaRegion, r.settings.Region)
	r.RefuseIf(o.CondaRegion == "", "a published conda pack needs oci.condaRegion, or the target's region")
}

func (r *rendering) findAgents() {
	for i, g := range r.groups {
		agent, err := lifecycle.FindAgent(r.target.Programs, g.arch())
		r.Refuse(err)
		r.groups[i].agent = agent.Name
		if !slices.Contains(r.agents, agent) {
			r.agents = append(r.agents, agent)
		}
	}
}

// findObjectStorage tells the agent where Object Storage is. A dry run reads no credentials, so it may not know the region.
func (r *rendering) findObjectStorage() {
	endpoint := objectsEndpoint(r.settings.Endpoint, r.settings.Region)
	if endpoint == "" && !r.req.DryRun {
		client, err := r.connectStore()
		r.Refuse(err)
		endpoint = client.Endpoint
	}
	r.plan.Site.ObjectStorage.Endpoint = endpoint
}

// backstop is the service's time limit in minutes, or 0. The agent enforces the
// job's own, and this ends a run whose agent cannot.
func backstop(spec *job.Spec) int64 {
	if spec.Timeout == 0 {
		return 0
	}
	attempt := spec.Timeout.Std().Minutes() + spec.GracePeriod().Minutes() + spec.StartDeadline().Minutes() + setupAllowance.Minutes()
	pause := max(spec.Retry.MaxBackoff, deref(spec.Retry.Backoff)).Std().Minutes()
	return int64(min(math.Ceil((attempt+pause)*float64(spec.Retries+1)), maxRuntime))
}
