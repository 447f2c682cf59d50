package sbatchfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// Target is where a script is to run.
type Target struct {
	Name string
	driver.Capabilities
	// Defaults give way to the script's lines. What else the spec holds overrides them.
	Defaults job.Spec
	// Env is the submitter's environment.
	Env map[string]string
}

// Apply reads the lines of spec.Sbatch.Text into the spec. Options that spec.Sbatch already
// holds override the lines, as those on sbatch's command line do. The notices say what does not carry over.
func Apply(spec *job.Spec, target Target) (notices []string, err error) {
	name := spec.Command.Args[0]
	text := spec.Sbatch.Text
	if err := checkText(name, text); err != nil {
		return nil, err
	}
	r := &reader{spec: spec, target: target, name: name}
	if err := r.readOptions(); err != nil {
		place := name
		if fault, ok := errors.AsType[*sbatch.LineError](err); ok && fault.Line > 0 {
			place += ":" + strconv.Itoa(fault.Line)
		}
		return nil, job.Errorf(job.ErrInvalid, "%s: %v", place, err)
	}
	r.applySize()
	r.applyPolicy()
	r.applyExport()
	if target.Has(driver.Sbatch) {
		r.applySlurm()
	} else {
		r.applyElsewhere()
	}
	spec.Sbatch = &job.Sbatch{Options: r.options, Text: text}
	return append(r.notices, noticesOfText(name, text, r.options.Has("chdir"))...), nil
}

type reader struct {
	spec    *job.Spec
	target  Target
	name    string
	options sbatch.Options
	// leftOut holds the options that mean nothing on the target, as the user would write them.
	leftOut []string
	notices []string
}

// refused holds the options that cannot hold on any target, each with the way out.
var refused = map[string]string{
	"wrap":             "put the command in the script",
	"test-only":        "use --dry-run",
	"export-file":      "use --env-file",
	"uid":              "submit as that user",
	"gid":              "submit with that group",
	"container":        "give it to srun instead",
	"container-image":  "give it to srun instead",
	"container-mounts": "give it to srun instead",
	"external":         "leave it out",
	"help":             "leave it out",
	"usage":            "leave it out",
	"version":          "leave it out",
}

// refusedElsewhere holds those that only Slurm can honour, and without which the job would run too early.
var refusedElsewhere = map[string]string{
	"dependency": "leave it out, and use --after JOB",
	"begin":      "leave it out, or submit with --hold and release the job then",
}

// needless are the options that change only what sbatch itself prints or waits for, or ask for what stint always does.
var needless = []string{"parsable", "quiet", "verbose", "wait", "requeue", "get-user-env", "ignore-pbs"}

// memory holds the options of which sbatch takes only one.
var memory = []string{"mem", "mem-per-cpu", "mem-per-gpu"}

func (r *reader) readOptions() error {
	lines, err := sbatch.ReadDirectives(r.spec.Sbatch.Text)
	if err != nil {
		return err
	}
	overrides := append(r.optionsOfShell(), sbatch.Options(r.spec.Sbatch.Options).Components()[0]...)
	given, rest, err := sbatch.Sbatch.Parse(sbatch.Words(overrides))
	if err != nil {
		return err
	}
	if len(rest) > 0 {
		return rest[0].Errorf("%q is no option of sbatch", rest[0].Text)
	}
	var component sbatch.Options
	for _, word := range lines {
		if err := r.check(word); err != nil {
			return err
		}
		if word.Text == sbatch.HetJob {
			r.options = slices.Concat(r.options, component, sbatch.Options{sbatch.HetJob})
			component = nil
		} else {
			component = add(component, word.Text)
		}
	}
	r.options = append(r.options, component...)
	for _, word := range given {
		if err := r.check(word); err != nil {
			return err
		}
		if name, _ := sbatch.Split(word.Text); slices.Contains(memory, name) {
			r.options = r.options.Without(memory...)
		}
		r.options = add(r.options, word.Text)
	}
	return nil
}

// add keeps the last of each option, as sbatch does.
func add(options sbatch.Options, option string) sbatch.Options {
	name, value := sbatch.Split(option)
	switch {
	case name == "requeue":
		return options.Without("no-requeue")
	case slices.Contains(needless, name):
		return options
	case name == "mail-type" && options.Has(name):
		// Many scripts have a line for each type, which older releases of Slurm add up.
		return options.With(name, options.Value(name)+","+value)
	}
	return options.Add(option)
}

func (r *reader) check(word sbatch.Word) error {
	name, value := sbatch.Split(word.Text)
	onSlurm := r.target.Has(driver.Sbatch)
	known := sbatch.Sbatch.Names()
	switch {
	case !utf8.ValidString(word.Text) || strings.ContainsFunc(word.Text, unicode.IsControl):
		return word.Errorf("%q must be printable UTF-8 text", word.Text)
	case word.Text == sbatch.HetJob && !onSlurm:
		return word.Errorf("a heterogeneous job needs Slurm, and target %q is not: choose one with --on, or write a job file with roles", r.target.Name)
	case word.Text == sbatch.HetJob:
		return nil
	case refused[name] != "":
		return word.Errorf("--%s cannot hold in a job of stint's: %s", name, refused[name])
	case refusedElsewhere[name] != "" && !onSlurm && value != "singleton" && value != "now":
		return word.Errorf("--%s needs Slurm, and target %q is not: %s", name, r.target.Name, refusedElsewhere[name])
	case !slices.Contains(known, name) && strictyaml.Suggest(name, known) != "":
		return word.Errorf("sbatch has no option --%s: did you mean --%s?", name, strictyaml.Suggest(name, known))
	}
	if err := sbatch.CheckValue(word.Text); err != nil {
		return word.Errorf("--%s: %v", name, err)
	}
	return nil
}

// fill sets a field to what the script asks for, unless it asks for nothing or the job has a value other than the target's default.
func fill[T comparable](field *T, targetDefault, asked T) {
	var zero T
	if asked != zero && (*field == zero || *field == targetDefault) {
		*field = asked
	}
}

func (r *reader) applySize() {
	size := r.options.Size()
	node := size.PerNode
	// A target may size its nodes in another way, such as by instance type.
	if !r.target.Has(driver.CPUs) {
		node.CPUs = 0
		r.leaveOut("cpus-per-task", "cpus-per-gpu", "mincpus")
	}
	if !r.target.Has(driver.Memory) {
		node.Memory = 0
		r.leaveOut(memory...)
	}
	if !r.target.Has(driver.Disk) {
		node.Disk = 0
		r.leaveOut("tmp")
	}
	// Each cluster has its own names for the types.
	if node.GPUType != "" && !r.target.Has(driver.Sbatch) {
		r.leftOut = append(r.leftOut, "the GPU type "+node.GPUType)
		node.GPUType = ""
	}
	have := &r.spec.Resources
	defaults := r.target.Defaults
	// --mem=0 asks for all of a node's memory.
	if r.options.Has("mem") && have.Memory == defaults.Resources.Memory {
		have.Memory = 0
	}
	fill(&r.spec.Nodes, defaults.Nodes, job.Nodes{Min: size.Nodes, Max: size.Nodes})
	fill(&have.CPUs, defaults.Resources.CPUs, node.CPUs)
	fill(&have.Memory, defaults.Resources.Memory, node.Memory)
	fill(&have.Disk, defaults.Resources.Disk, node.Disk)
	fill(&have.GPUs, defaults.Resources.GPUs, node.GPUs)
	fill(&have.GPUType, defaults.Resources.GPUType, node.GPUType)
}

func (r *reader) applyPolicy() {
	spec := r.spec
	fill(&spec.Name, r.target.Defaults.Name, r.options.Value("job-name"))
	spec.Name = cmp.Or(spec.Name, sbatch.BareName(r.name))
	// The script starts its own processes.
	if spec.Framework == r.target.Defaults.Framework {
		spec.Framework = ""
	}
	spec.Hold = spec.Hold || r.options.Has("hold")
	if r.options.Has("no-requeue") && spec.Retry.Disruptions == nil {
		spec.Retry.Disruptions = new(0)
	}
	r.options = r.options.Without("hold", "no-requeue")

	array, err := sbatch.ParseArray(r.options.Value("array"))
	if err != nil {
		return // there is none
	}
	sweep := *cmp.Or(spec.Sweep, &job.Sweep{})
	sweep.MaxParallel = cmp.Or(sweep.MaxParallel, array.MaxParallel)
	if len(sweep.Grid)+len(sweep.Trials) == 0 {
		axis := job.Axis{Key: sbatch.TaskKey}
		for _, index := range array.Indexes {
			axis.Values = append(axis.Values, strconv.Itoa(index))
		}
		sweep.Grid = []job.Axis{axis}
	}
	spec.Sweep = &sweep
}

func (r *reader) timeLimit() job.Duration {
	limit, _ := sbatch.ParseTime(r.options.Value("time")) // there may be none
	return job.Duration(limit)
}

// applySlurm fills in the fields that only Slurm reads, and clears the target's defaults that would override a line.
func (r *reader) applySlurm() {
	spec := r.spec
	defaults := r.target.Defaults
	own := *cmp.Or(spec.Slurm, &job.Slurm{})
	site := cmp.Or(defaults.Slurm, &job.Slurm{})
	fill(&spec.Queue, defaults.Queue, r.options.Value("partition"))
	fill(&own.Account, site.Account, r.options.Value("account"))
	fill(&own.QOS, site.QOS, r.options.Value("qos"))
	fill(&own.Constraint, site.Constraint, r.options.Value("constraint"))
	fill(&own.Reservation, site.Reservation, r.options.Value("reservation"))
	fill(&own.Time, site.Time, r.timeLimit())
	own.Options = slices.DeleteFunc(slices.Clone(own.Options), func(option string) bool {
		name, _ := sbatch.Split(option)
		return r.options.Has(name) && slices.Contains(site.Options, option)
	})
	spec.Slurm = &own
	if r.options.Has("account") && spec.Share == defaults.Share {
		spec.Share = ""
	}
	if r.options.Has("time") && spec.Timeout == defaults.Timeout {
		spec.Timeout = 0
	}
	// The script starts its own containers, since srun does not work from inside one.
	if spec.Image == defaults.Image {
		spec.Image = ""
	}
}

// honouredElsewhere are the options that hold on a target without Slurm.
var honouredElsewhere = []string{
	"job-name", "nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu", "mincpus", "mem", "mem-per-cpu", "mem-per-gpu",
	"tmp", "gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "time", "array", "output", "error", "input", "open-mode", "chdir", "export",
}

func (r *reader) applyElsewhere() {
	fill(&r.spec.Timeout, r.target.Defaults.Timeout, r.timeLimit())
	for _, option := range r.options {
		if name, _ := sbatch.Split(option); !slices.Contains(honouredElsewhere, name) {
			r.leaveOut(name)
		}
	}
	if _, others := sbatch.SplitGres(r.options.Value("gres")); len(others) > 0 {
		r.leftOut = append(r.leftOut, "--gres="+strings.Join(others, ","))
	}
	if len(r.leftOut) > 0 {
		r.notices = append(r.notices, fmt.Sprintf("%s: left out on target %q, which is not Slurm: %s", r.name, r.target.Name, strings.Join(r.leftOut, ", ")))
	}
}

func (r *reader) leaveOut(names ...string) {
	for _, name := range names {
		if r.options.Has(name) {
			r.leftOut = append(r.leftOut, "--"+name)
		}
	}
}
