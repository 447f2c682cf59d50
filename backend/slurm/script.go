package slurm

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/job"
)

const (
	// commentPrefix and stint's ID identify a job, since Slurm's own IDs can be used again.
	commentPrefix = "stint:"
	// setupAllowance is what a time limit that follows from a timeout leaves for the steps before the command.
	setupAllowance = 10 * time.Minute
	// shortestRun is the least that a time limit must leave for the job to work.
	shortestRun = 30 * time.Second
	maxNice     = math.MaxInt32 - 2
)

// script is a batch script. The command, its arguments and environment, and all paths travel
// in the plan, so the script holds only numbers, the ID and checked names of Slurm's own.
type script struct {
	id         string
	components []component
	// options and gres apply to every component.
	options, gres []string
	// lines, for a user's script, holds each component's own options. The components are then left out.
	lines []sbatch.Options
	checks.Findings
}

func (s *script) add(format string, args ...any) {
	s.options = append(s.options, fmt.Sprintf(format, args...))
}

// isWord reports whether sbatch reads text in a script as one word, as it is.
func isWord(text string) bool { return isPlain(text, "._-+,:=@/&|*[]()%!^") }

// addValue adds an option whose value is the user's, if there is one.
func (s *script) addValue(option, field, value string) {
	s.RefuseIf(!isWord(value), "%s %q cannot be given to Slurm: it may hold letters, digits and punctuation, but no space, quote, $, ; or #", field, value)
	if value != "" {
		s.add("--%s=%s", option, value)
	}
}

func (s *script) has(option string) bool {
	names := func(o string) bool { return o == "--"+option || strings.HasPrefix(o, "--"+option+"=") }
	return slices.ContainsFunc(s.options, names) || s.lines != nil && s.lines[0].Has(option) ||
		slices.ContainsFunc(s.components, func(c component) bool { return slices.ContainsFunc(c.sbatchOptions(nil), names) })
}

func newScript(spec *job.Spec, container string) *script {
	s := &script{id: spec.ID, components: componentsOf(spec, container)}
	if spec.Sbatch != nil {
		s.components = nil
		s.lines = linesOf(spec)
	}
	own := cmp.Or(spec.Slurm, &job.Slurm{})
	s.RefuseIf(!job.ValidID(spec.ID), "%q is not an ID", spec.ID)
	s.add("--job-name=%s", naming.Slug(spec.Name, 64))
	s.add("--comment=%s%s", commentPrefix, spec.ID)
	if spec.Sweep == nil {
		s.add("--output=%s", slurmjob.File(spec.ID, "slurm.log"))
	} else {
		s.add("--output=%s", slurmjob.File(spec.ID, "slurm-%a.log"))
		s.add("--array=%s", arrayOption(spec))
	}
	s.options = append(s.options, "--open-mode=append", "--export=ALL", "--requeue")
	for _, c := range s.components {
		s.RefuseIf(!isPlain(c.size.GPUType, "._-+"), "gpu type %q is not a name that Slurm has: `stint top nodes` shows the types", c.size.GPUType)
		s.RefuseIf(!isPlain(c.image, "._-+:@/#"), "image %q is not a reference or path that Pyxis takes: use letters, digits and . _ - + : @ / #", c.image)
	}
	if spec.Sweep != nil && len(s.components) > 1 {
		s.Refuse(job.Errorf(job.ErrUnsupported,
			"the roles differ in resources or image, and Slurm has no arrays of such jobs: give the roles the same, or submit each trial by itself"))
	}
	s.addValue("partition", "queue", spec.Queue)
	s.addValue("account", "the account", cmp.Or(spec.Share, own.Account))
	s.addValue("qos", "slurm.qos", own.QOS)
	s.addValue("constraint", "slurm.constraint", own.Constraint)
	s.addValue("reservation", "slurm.reservation", own.Reservation)
	s.addTime(spec, ownTimeLimit(spec))
	if spec.Priority != nil {
		s.Refuse(checkPriority(*spec.Priority))
		s.add("--nice=%d", -*spec.Priority)
	}
	if spec.Hold {
		s.add("--hold")
	}
	if len(spec.After) > 0 {
		s.add("--kill-on-invalid-dep=yes")
	}
	for _, option := range own.Options {
		s.addOption(option)
	}
	return s
}

func checkPriority(priority int) error {
	if priority > maxNice || priority < -maxNice {
		return job.Errorf(job.ErrInvalid, "priority %d is beyond Slurm's range, which ends at %d", priority, maxNice)
	}
	return nil
}

func minutes(d time.Duration) int64 { return int64((d + time.Minute - 1) / time.Minute) }

// paddedMinutes is the time limit that backs up a timeout, which the agent enforces.
func paddedMinutes(spec *job.Spec) int64 {
	return minutes(spec.Timeout.Std()) + minutes(slurmjob.StopAhead(spec)+shortestRun+setupAllowance)
}

func (s *script) addTime(spec *job.Spec, limit time.Duration) {
	switch {
	case limit > 0:
		margin := slurmjob.StopAhead(spec)
		s.RefuseIf(spec.Sbatch == nil && time.Duration(minutes(limit))*time.Minute <= margin+shortestRun,
			"slurm.time %s leaves too little time to run, since the job is stopped %s before it: raise it, or lower --grace", job.Duration(limit), job.Duration(margin))
		s.add("--time=%d", minutes(limit))
	case spec.Timeout > 0:
		s.add("--time=%d", paddedMinutes(spec))
	}
}

// ownedOptions are those of sbatch that stint depends on, with what to use in their place.
var ownedOptions = [][2]string{
	{"array", "--sweep"}, {"job-name", "--name"}, {"comment", "--label"}, {"dependency", "--after"}, {"hold", "--hold"},
	{"nodes", "--nodes"}, {"ntasks-per-node", "--procs-per-node"}, {"ntasks-per-gpu", "--procs-per-node"}, {"cpus-per-task", "--cpus"},
	{"gpus-per-node", "--gpus"}, {"gpus-per-task", "--gpus"}, {"gpus-per-socket", "--gpus"}, {"partition", "--queue"},
	{"nice", "--priority"}, {"time", "slurm.time"}, {"signal", "--grace"}, {"export-file", "--env"}, {"get-user-env", "--setup"},
	{"chdir", "--workdir"}, {"wrap", "the command"}, {"output", "`stint logs`"}, {"error", "`stint logs`"}, {"input", "-i"},
	{"open-mode", "`stint logs`"}, {"requeue", "retry.disruptions"}, {"no-requeue", "retry.disruptions: 0"},
	{"wait", "`stint wait`"}, {"test-only", "--dry-run"}, {"clusters", "the target's setting cluster"}, {"kill-on-invalid-dep", "--after"},
	{"quiet", "-d"}, {"help", "`stint help`"}, {"usage", "`stint help`"}, {"version", "`stint doctor`"},
}

func (s *script) addOption(option string) {
	name, value, _ := strings.Cut(strings.TrimPrefix(option, "--"), "=")
	// sbatch also takes the start of an option's name.
	owned := slices.IndexFunc(ownedOptions, func(o [2]string) bool { return strings.HasPrefix(o[0], name) })
	refuse := func(format string, args ...any) {
		s.Refuse(job.Errorf(job.ErrInvalid, "slurm.options: "+format, args...))
	}
	isGPU := func(gres string) bool { return gres == "gpu" || strings.HasPrefix(gres, "gpu:") }
	switch {
	case !strings.HasPrefix(option, "--") || name == "" || !isWord(option):
		refuse("%q is not one long option of sbatch: write --NAME or --NAME=VALUE, with no space, quote, $, ; or #", option)
	case owned >= 0:
		refuse("stint sets --%s itself: use %s", name, ownedOptions[owned][1])
	case name == "gres" && slices.ContainsFunc(strings.Split(value, ","), isGPU):
		refuse("stint asks for GPUs itself: use --gpus and --gpu-type")
	case name == "gres":
		s.gres = append(s.gres, value)
	case s.has(name):
		refuse("--%s is set twice: leave one out", name)
	default:
		s.options = append(s.options, option)
	}
}

// String returns the script. sbatch runs it in the storage, with the agent's path as its argument.
func (s *script) String() string {
	var text strings.Builder
	text.WriteString("#!/bin/bash\n")
	s.writeLines(&text)
	var steps []string
	for i, c := range s.components {
		if i > 0 {
			text.WriteString("#SBATCH hetjob\n")
		}
		// Only some options carry over to the next component, and which depends on the release.
		for _, option := range append(c.sbatchOptions(s.gres), s.options...) {
			text.WriteString("#SBATCH " + option + "\n")
		}
		steps = append(steps, strings.Join(c.srunOptions(), " "))
	}
	srun := ""
	if len(steps) > 0 {
		srun = "srun " + strings.Join(steps, " : \\\n    ") + " \\\n  "
	}
	fmt.Fprintf(&text, `
# The command and its environment are in the plan. The agent runs your login profile first.
agent=$1 plan=$PWD/%s
exec "$agent" slurm-batch --plan "$plan" -- \
  %s"$agent" run --plan "$plan"
`, slurmjob.File(s.id, jobdir.PlanFile), srun)
	return text.String()
}

// siteDefaults names the variables with which a user or site sets what the script leaves open.
func (s *script) siteDefaults() []string {
	var names []string
	for _, option := range []string{"account", "partition", "qos", "reservation"} {
		if !s.has(option) {
			names = append(names, "SBATCH_"+strings.ToUpper(option))
		}
	}
	return names
}
