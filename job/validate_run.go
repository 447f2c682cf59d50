package job

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

func (s *Spec) checkCommand(p *problems) {
	python := s.runsPython()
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
	}
}

// checkRunnable checks that every role has something to run.
func (s *Spec) checkRunnable(p *problems) {
	roles := s.ResolvedRoles()
	for _, role := range roles {
		// A role that is given its work by the framework needs no command.
		onlyServes := s.Framework.Traits().ChiefDrives && role.Name != roles[0].Name
		if role.Command.IsZero() && role.Image == "" && !s.runsPython() && s.Notebook == nil && !onlyServes {
			p.addIf(len(s.Roles) == 0, "nothing to run: give a command, as in `stint run -- python train.py`")
			p.addIf(len(s.Roles) > 0, "role %s has nothing to run: give it or the job a command", role.Name)
		}
	}
	hasChief := slices.Contains([]string{RoleLauncher, RoleMain, RoleWorker}, roles[0].Name)
	p.addIf(s.Framework != "" && !hasChief, "%s runs on the roles main, worker and launcher, and the job has none of them", s.Framework)
}

func (s *Spec) runsPython() bool {
	return s.Python != nil && s.Python.Module+s.Python.Function != ""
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
	p.addIf(s.NoResults && len(s.Keep) > 0, "--no-results and --keep exclude each other")
	p.addIf(s.NoResults && s.Output != "", "--no-results and --output-uri exclude each other")
	p.addIf(s.NoResults && s.Model != nil, "with --no-results there is nothing for --model-name to register")
	p.addIf(hasCredentials(s.Output), credentialInURL, "the output")
	var dests []string
	for _, in := range s.Inputs {
		if hasCredentials(in.Source) {
			p.addIf(true, credentialInURL, "an input")
			continue
		}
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
	// What is wrong with a secret's name is most often that it is the value, so it is never quoted.
	for i, name := range s.Secrets {
		p.addIf(!isVariableName(name), "secret %d of %d is not the name of an environment variable: give the name only, with no $ or =, and export the value", i+1, len(s.Secrets))
	}
}

func isVariableName(name string) bool {
	return name != "" && isPrintable(name) && !strings.ContainsAny(name, "= ")
}

func (s *Spec) checkPolicy(p *problems) {
	p.addIf(s.Retries < 0 || s.Retries > 1000, "retries must be from 0 to 1000, not %d", s.Retries)
	p.addIf(s.Retry.Disruptions != nil && *s.Retry.Disruptions < 0, "retry.disruptions cannot be negative")
	p.addIf(min(s.Timeout.Std(), s.GracePeriod(), s.HangTimeout.Std(), s.StartTimeout.Std()) < 0, "a length of time cannot be negative")
	p.addIf(!isPrintable(s.Queue+s.Share+s.Image), "queue, share and image must be printable text")
	for i, rule := range s.Retry.Rules {
		p.addIf(rule.Action != ActionRetry && rule.Action != ActionStop, "retry rule %d: action must be retry or stop, not %q", i+1, rule.Action)
		for _, reason := range rule.Reasons {
			p.addIf(!slices.Contains(retryReasons, reason), "retry rule %d: unknown reason %q: use one of %s", i+1, reason, joinWords(retryReasons, ", "))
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
		unusedSamples := rule.Samples > 0 && !bounded
		p.addIf(rule.Samples < 0 || unusedSamples, "watchdog rule %d: samples is a count from 1 that goes with min or max", i+1)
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
	p.addIf(s.Model != nil && hasCredentials(s.Model.TrackingURI),
		"model.trackingUri holds a credential, which would be stored with the job: pass MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD as secrets")
	p.addIf(s.Interactive && s.Sweep != nil, "a sweep cannot be interactive")
}

var retryReasons = []Reason{
	ReasonError, ReasonCannotStart, ReasonSetupFailed, ReasonSaveFailed, ReasonStartTimeout, ReasonTimedOut,
	ReasonHung, ReasonOutOfMemory, ReasonPreempted, ReasonLost, ReasonNodeFault,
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
			p.addIf(true, "trial %d has the keys %s, and trial 0 has %s: give every trial the same keys",
				i, joinWords(slices.Sorted(maps.Keys(trial)), ", "), joinWords(slices.Sorted(maps.Keys(sweep.Trials[0])), ", "))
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
