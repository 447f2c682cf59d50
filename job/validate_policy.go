package job

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
)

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
