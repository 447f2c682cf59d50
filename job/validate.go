package job

import (
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
)

const mostProblems = 20

// problems collects what is wrong with a Spec, so that the user hears it all at once.
type problems []error

func (p *problems) addIf(wrong bool, format string, args ...any) {
	switch {
	case !wrong || len(*p) > mostProblems:
	case len(*p) == mostProblems:
		*p = append(*p, Errorf(ErrInvalid, "there are more problems than these"))
	default:
		for i, arg := range args {
			if text, ok := arg.(string); ok {
				args[i] = shortened(text)
			}
		}
		*p = append(*p, Errorf(ErrInvalid, format, args...))
	}
}

// Validate reports all that is wrong with the Spec on any backend, as [ErrInvalid].
func (s *Spec) Validate() error {
	// This comes first, since the other checks are made for each role.
	if len(s.Roles) > maxRoles {
		return Errorf(ErrInvalid, "%d roles, and the limit is %d: give like replicas one role with a count", len(s.Roles), maxRoles)
	}
	var p problems
	s.checkIdentity(&p)
	s.checkCommand(&p)
	s.checkSource(&p)
	s.checkEnv(&p)
	s.checkSize(&p)
	s.checkPolicy(&p)
	s.checkSweep(&p)
	return errors.Join(p...)
}

// ValidID reports whether id could be that of a job or a trial.
func ValidID(id string) bool {
	id, _, _ = SplitTrialID(id)
	return isWord(id, maxIDLength)
}

// isWord reports whether s is lower-case letters, digits and inner hyphens.
func isWord(s string, limit int) bool {
	return s != "" && len(s) <= limit && strings.Trim(s, "-") == s &&
		strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

func isPrintable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

func (s *Spec) checkIdentity(p *problems) {
	p.addIf(s.ID != "" && !isWord(s.ID, maxIDLength),
		"id %q must be up to %d lower-case letters, digits and inner hyphens; a name can be any text", s.ID, maxIDLength)
	p.addIf(!isPrintable(s.Name), "name %q must be printable text", s.Name)
	p.addIf(utf8.RuneCountInString(s.Name) > maxNameLength, "the name is over %d characters: shorten it", maxNameLength)
	p.addIf(len(s.Labels) > maxLabels, "%d labels, and the limit is %d", len(s.Labels), maxLabels)
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		value := s.Labels[key]
		p.addIf(key == "" || strings.Contains(key, "=") || !isPrintable(key), "label key %q must be printable text with no =", key)
		p.addIf(!utf8.ValidString(value) || strings.ContainsRune(value, 0), "label %q must be UTF-8 text", key)
		p.addIf(max(utf8.RuneCountInString(key), utf8.RuneCountInString(value)) > maxNameLength,
			"label %.40q: a key or value may have up to %d characters", key, maxNameLength)
	}
}

// checkText refuses what a process cannot be given, or a plan cannot carry unchanged.
func checkText(p *problems, what string, texts ...string) {
	for _, text := range texts {
		p.addIf(!utf8.ValidString(text) || strings.ContainsRune(text, 0), "%s must be UTF-8 text with no NUL: %.60q", what, text)
		p.addIf(len(text) > maxArgLength, "%s has %d bytes, and a process takes at most %d: put it in a file", what, len(text), maxArgLength)
	}
}

func (s *Spec) checkCommand(p *problems) {
	python := s.Python != nil && (s.Python.Module != "" || s.Python.Function != "")
	if python {
		p.addIf(s.Python.Module != "" && s.Python.Function != "", "python.module and python.function exclude each other")
		p.addIf(s.Python.Function != "" && !strings.Contains(s.Python.Function, ":"),
			"python.function %q must be FILE:FUNCTION", s.Python.Function)
		p.addIf(s.Command.Script != "", "with a Python module or function, command is its arguments: write a list")
	}
	if s.Notebook != nil {
		p.addIf(s.Notebook.Path == "", "notebook needs a path")
		p.addIf(python || !s.Command.IsZero(), "a notebook runs in place of a command: give one or the other")
	}
	checkText(p, "the entrypoint", s.Entrypoint...)
	checkText(p, "a setup step", s.Setup...)
	for _, role := range s.ResolvedRoles() {
		checkText(p, "an argument", role.Command.Argv()...)
		checkCommandSize(p, role)
		p.addIf(role.Command.Script != "" && len(role.Command.Args) > 0, "a command is either arguments or a script")
		if role.Command.IsZero() && role.Image == "" && !python && s.Notebook == nil && !s.definedElsewhere() && !s.onlyServes(role) {
			p.addIf(len(s.Roles) == 0, "nothing to run: give a command, as in `stint run -- python train.py`")
			p.addIf(len(s.Roles) > 0, "role %s has nothing to run: give it or the job a command", role.Name)
		}
	}
}

// definedElsewhere reports whether a backend's own settings may say what to run. Its driver then checks.
func (s *Spec) definedElsewhere() bool {
	return s.Native != nil || s.OCI != nil && s.OCI.Job != "" || s.Kubernetes != nil && s.Kubernetes.Kind == "spark"
}

// onlyServes reports whether the framework gives the role its work, so that it needs no command.
func (s *Spec) onlyServes(role Role) bool {
	launched := slices.Contains([]Framework{MPI, Horovod, Spark, Dask}, s.Framework)
	return launched && role.Name != s.ResolvedRoles()[0].Name
}

func (s *Spec) checkSource(p *problems) {
	p.addIf(s.NoWorkdir && s.InPlace, "--no-workdir and --in-place exclude each other")
	p.addIf(s.NoWorkdir && s.Workdir != "", "--no-workdir and --workdir exclude each other")
	if s.Git != nil {
		p.addIf(s.Git.URL == "" || strings.HasPrefix(s.Git.URL, "-"), "git needs the URL of a repository")
		p.addIf(strings.HasPrefix(s.Git.Ref, "-"), "git ref %q is not a branch, tag or commit", s.Git.Ref)
		p.addIf(s.InPlace || s.NoWorkdir || s.Workdir != "", "--git takes the place of the folder: leave out --workdir, --no-workdir and --in-place")
		p.addIf(hasCredentials(s.Git.URL), "the git URL holds a credential, which would be stored with the job: put it in a variable and name that with --git-secret")
	}
	p.addIf(s.InPlace && len(s.Keep) > 0, "an --in-place job writes straight into the folder, so --keep has nothing to select")
	p.addIf(s.InPlace && s.Output != "", "an --in-place job writes straight into the folder, so it has no results to copy to an output")
	p.addIf(s.InPlace && len(s.Inputs) > 0, "an --in-place job sees the folder as it is, so --input has nowhere to go")
	var dests []string
	for _, in := range s.Inputs {
		dest := in.Destination()
		p.addIf(in.Source == "", "an input needs a source")
		p.addIf(!isInside(dest), "input %s: the destination %q must be a path inside the working directory: write SRC:DEST", in.Source, dest)
		dests = append(dests, dest+"/")
	}
	slices.Sort(dests)
	for i := 1; i < len(dests); i++ {
		p.addIf(strings.HasPrefix(dests[i], dests[i-1]),
			"two inputs are at or inside %s: give each its own destination", strings.TrimSuffix(dests[i-1], "/"))
	}
	for _, glob := range s.Keep {
		p.addIf(glob == "" || !doublestar.ValidatePattern(glob), "keep %q is not a glob", glob)
		p.addIf(strings.HasPrefix(glob, "/") || slices.Contains(strings.Split(glob, "/"), ".."),
			"keep %q must be inside the working directory", glob)
	}
}

func hasCredentials(url string) bool {
	scheme, rest, ok := strings.Cut(url, "://")
	authority, _, _ := strings.Cut(rest, "/")
	user, _, hasUser := strings.Cut(authority, "@")
	// Hosting services also take a token in place of the user's name.
	const longestUser = 32
	return ok && hasUser && (strings.Contains(user, ":") || strings.HasPrefix(scheme, "http") && len(user) > longestUser)
}

func (s *Spec) checkEnv(p *problems) {
	envs := []map[string]string{s.Env}
	for _, role := range s.Roles {
		envs = append(envs, role.Env)
	}
	for _, env := range envs {
		for _, name := range slices.Sorted(maps.Keys(env)) {
			p.addIf(!isVariableName(name), "%q is not the name of an environment variable", name)
			checkText(p, "the variable "+name, name+"="+env[name])
		}
	}
	for _, name := range s.Secrets {
		if before, _, ok := strings.Cut(name, "="); ok {
			p.addIf(true, "secret %s: give the name only, and the value in your environment", before)
			continue
		}
		p.addIf(!isVariableName(name), "secret %q is not the name of an environment variable", name)
	}
}

func isVariableName(name string) bool {
	return name != "" && isPrintable(name) && !strings.ContainsAny(name, "= ")
}

func (r *Resources) check(p *problems) {
	p.addIf(r.CPUs < 0 || math.IsNaN(r.CPUs) || r.CPUs > 1<<20, "cpus must be a number from 0, not %v", r.CPUs)
	p.addIf(r.GPUs < 0 || r.GPUs > 1<<20, "gpus must be a number from 0, not %d", r.GPUs)
	p.addIf(r.Memory < 0 || r.Disk < 0, "memory and disk cannot be negative")
}

func (s *Spec) checkSize(p *problems) {
	s.Resources.check(p)
	p.addIf(s.Nodes.Min < 0 || s.Nodes.Max != 0 && s.Nodes.Min > s.Nodes.Max, "nodes %d:%d: MIN is over MAX", s.Nodes.Min, s.Nodes.Max)
	p.addIf(s.Nodes.Min == 0 && s.Nodes.Max > 0, "nodes needs a minimum of at least 1")
	p.addIf(s.ProcsPerNode < 0, "procsPerNode cannot be negative")
	p.addIf(s.ProcsPerNode > 0 && s.Framework == "" && s.Native == nil, "--procs-per-node needs a --framework to start the processes")
	if s.Framework != "" && !slices.Contains(Frameworks(), s.Framework) {
		p.addIf(true, "unknown framework %q: use one of %s", s.Framework, joinWords(Frameworks()))
	}
	p.addIf(s.ProcsPerNode > 1 && (s.Framework == TensorFlow || s.Framework == JAX),
		"%s runs one process on each node, which uses all of its GPUs: leave out --procs-per-node", s.Framework)
	if s.Nodes.Elastic() {
		p.addIf(s.Framework != PyTorch && s.Framework != Horovod, "nodes %s: an elastic job needs --framework pytorch or horovod", s.Nodes)
	}
	seen := map[string]bool{}
	for _, role := range s.Roles {
		p.addIf(!isWord(role.Name, 20) || role.Name[0] < 'a', "role %q must be up to 20 lower-case letters, digits and inner hyphens, from a letter", role.Name)
		p.addIf(seen[role.Name], "role %s is given twice", role.Name)
		seen[role.Name] = true
		if role.Resources != nil {
			role.Resources.check(p)
		}
		s.checkRole(p, role)
	}
	p.addIf(seen[RoleMain] && seen[RoleLauncher] && s.Framework == TensorFlow, "tensorflow has one chief: give role main or launcher, not both")
	if chief := s.ResolvedRoles()[0].Name; s.Framework != "" && !s.definedElsewhere() {
		p.addIf(chief != RoleLauncher && chief != RoleMain && chief != RoleWorker,
			"%s runs on the roles main, worker and launcher, and the job has none of them", s.Framework)
	}
	total := min(max(s.Nodes.Max-s.Nodes.Min, 0), maxReplicas+1)
	for _, role := range s.ResolvedRoles() {
		total += min(role.Count, maxReplicas+1)
	}
	p.addIf(total > maxReplicas, "a job may have up to %d replicas", maxReplicas)
}

func (s *Spec) checkRole(p *problems, role Role) {
	p.addIf(role.Count < 0, "role %s: the count cannot be negative", role.Name)
	switch role.Name {
	case RoleMain, RoleLauncher:
		p.addIf(role.Count > 1, "role %s is the chief, so there is one; use worker for the rest", role.Name)
	case RolePS, RoleEvaluator:
		p.addIf(s.Framework != "" && s.Framework != TensorFlow, "role %s belongs to tensorflow; %s has no use for it", role.Name, s.Framework)
	case RoleWorker:
		p.addIf(role.Count > 0 && s.Nodes.Min > 0 && role.Count != s.Nodes.Min,
			"nodes %s and role worker=%d both count the workers: give one of them", s.Nodes, role.Count)
	}
}

func (s *Spec) checkPolicy(p *problems) {
	p.addIf(s.Retries < 0 || s.Retries > 1000, "retries must be from 0 to 1000, not %d", s.Retries)
	p.addIf(s.Retry.Disruptions != nil && *s.Retry.Disruptions < 0, "retry.disruptions cannot be negative")
	p.addIf(min(s.Timeout.Std(), s.GracePeriod(), s.HangTimeout.Std(), s.StartTimeout.Std()) < 0, "a length of time cannot be negative")
	p.addIf(!isPrintable(s.Queue+s.Share+s.Image), "queue, share and image must be printable text")
	for i, rule := range s.Retry.Rules {
		p.addIf(rule.Action != ActionRetry && rule.Action != ActionStop, "retry rule %d: action must be retry or stop, not %q", i+1, rule.Action)
		for _, reason := range rule.Reasons {
			p.addIf(!slices.Contains(retryReasons, reason), "retry rule %d: unknown reason %q: use one of %s", i+1, reason, joinWords(retryReasons))
		}
	}
	for i, rule := range s.Watchdog {
		pattern, err := regexp.Compile(rule.Pattern)
		_, untilErr := regexp.Compile(rule.Until)
		err = errors.Join(err, untilErr)
		bounded := rule.Min != nil || rule.Max != nil
		p.addIf(err != nil, "watchdog rule %d: %w", i+1, err)
		p.addIf(rule.Pattern == "", "watchdog rule %d needs a pattern", i+1)
		p.addIf(!bounded && rule.Within == 0 && rule.Every == 0, "watchdog rule %d checks nothing: give within, every, min or max", i+1)
		p.addIf(bounded && err == nil && pattern.NumSubexp() == 0, "watchdog rule %d: min and max need a (group) in the pattern that captures the number", i+1)
		p.addIf(rule.Samples < 0 || rule.Samples > 0 && !bounded, "watchdog rule %d: samples is a count from 1 that goes with min or max", i+1)
	}
	for _, text := range s.Metrics {
		pattern, err := regexp.Compile(text)
		p.addIf(err != nil, "metric: %w", err)
		p.addIf(err == nil && strings.Join(pattern.SubexpNames(), "") == "", "metric %q needs a named group, as in (?P<loss>[0-9.]+)", text)
	}
	if n := s.Notify; n != nil {
		p.addIf(*n == Notify{}, "notify needs a command or a webhook")
		p.addIf(n.Webhook != "" && n.WebhookSecret != "", "notify.webhook and notify.webhookSecret exclude each other")
	}
	p.addIf(s.Model != nil && s.Model.Name == "", "model needs a name")
	p.addIf(s.Interactive && s.Sweep != nil, "a sweep cannot be interactive")
}

var retryReasons = []Reason{
	ReasonError, ReasonCannotStart, ReasonSetupFailed, ReasonSaveFailed, ReasonStartTimeout, ReasonTimedOut,
	ReasonHung, ReasonOutOfMemory, ReasonPreempted, ReasonLost,
}

func (s *Spec) checkSweep(p *problems) {
	sweep := s.Sweep
	if sweep == nil {
		return
	}
	p.addIf(len(sweep.Grid) == 0 && len(sweep.Trials) == 0, "a sweep needs values: give --sweep KEY=V1,V2 or --trials FILE")
	p.addIf(sweep.Len() > MaxTrials, "the sweep has more than %d trials, which is the limit: split it", MaxTrials)
	p.addIf(sweep.MaxParallel < 0, "maxParallel cannot be negative")
	keys := map[string]bool{}
	for i, trial := range sweep.Trials {
		for key := range trial {
			keys[key] = true
			checkText(p, "a sweep value", trial[key])
		}
		if i > 0 && !slices.Equal(slices.Sorted(maps.Keys(trial)), slices.Sorted(maps.Keys(sweep.Trials[0]))) {
			p.addIf(true, "trial %d has other keys than trial 0: give every trial the same keys", i)
			break
		}
	}
	for _, axis := range sweep.Grid {
		p.addIf(keys[axis.Key], "sweep key %s is given twice", axis.Key)
		p.addIf(len(axis.Values) == 0, "sweep key %s has no values", axis.Key)
		checkText(p, "a sweep value", axis.Values...)
		keys[axis.Key] = true
	}
	p.addIf(len(keys) > maxSweepKeys, "the sweep has %d keys, and the limit is %d", len(keys), maxSweepKeys)
	p.addIf(sweep.size() > maxSweepSize,
		"the parameters of all trials are too large, and the limit is %d MiB: put long values in files and sweep over their names", maxSweepSize/MiB)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		p.addIf(key == "" || strings.ContainsAny(key, "{} ") || !isPrintable(key), "sweep key %q must be a word, such as model.lr", key)
		p.addIf(key == "job_id" || key == "checkpoint_dir", "sweep key %s is one of stint's own: choose another", key)
	}
}

func joinWords[T ~string](words []T) string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, ", ")
}
