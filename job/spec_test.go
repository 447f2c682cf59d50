package job_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func TestOnlyABackendsSectionCanStandInForTheCommand(t *testing.T) {
	spec := job.Spec{OCI: &job.OCI{Job: "existing"}}
	if err := errors.Join(spec.Validate(), spec.ValidateFor(true)); err != nil {
		t.Error(err)
	}
	if err := spec.ValidateFor(false); !errors.Is(err, job.ErrInvalid) {
		t.Errorf("on a backend that supplies no command: got %v, want nothing to run", err)
	}
}

func TestValidate(t *testing.T) {
	elastic := job.Nodes{Min: 1, Max: 3}
	for want, change := range map[string]func(*job.Spec){
		"nothing to run":          func(s *job.Spec) { s.Command = job.Command{} },
		"lower-case":              func(s *job.Spec) { s.ID = "../up" },
		"printable":               func(s *job.Spec) { s.Name = "a\x1b[2J" },
		"over 255":                func(s *job.Spec) { s.Name = strings.Repeat("é", 256) },
		"UTF-8":                   func(s *job.Spec) { s.Command = job.Args("\xff") },
		"a process takes at most": func(s *job.Spec) { s.Env = map[string]string{"A": strings.Repeat("x", 128<<10)} },
		"exclude each other": func(s *job.Spec) {
			s.InPlace = true
			s.NoWorkdir = true
		},
		"path inside":         func(s *job.Spec) { s.Inputs = []job.Input{{Source: "a", Dest: "../b"}} },
		"its own destination": func(s *job.Spec) { s.Inputs = []job.Input{{Source: "a"}, {Source: "x", Dest: "a/b"}} },
		"not a glob":          func(s *job.Spec) { s.Keep = []string{"a["} },
		"holds a credential":  func(s *job.Spec) { s.Git = &job.Git{URL: "https://me:token@example.org/r"} },
		"trackingUri holds":   func(s *job.Spec) { s.Model = &job.Model{Name: "m", TrackingURI: "https://me:pw@example.org"} },
		"MIN is over MAX":     func(s *job.Spec) { s.Nodes = job.Nodes{Min: 3, Max: 2} },
		"elastic job needs":   func(s *job.Spec) { s.Nodes = elastic },
		"belongs to tensorflow": func(s *job.Spec) {
			s.Framework = job.PyTorch
			s.Roles = []job.Role{{Name: "ps"}}
		},
		"both count the workers": func(s *job.Spec) {
			s.Nodes = job.Nodes{Min: 2, Max: 2}
			s.Roles = []job.Role{{Name: "worker", Count: 3}}
		},
		"up to 4096 replicas":      func(s *job.Spec) { s.Nodes = job.Nodes{Min: 1 << 40, Max: 1 << 40} },
		"unknown framework":        func(s *job.Spec) { s.Framework = "torch" },
		"unknown reason":           func(s *job.Spec) { s.Retry.Rules = []job.RetryRule{{Action: "stop", Reasons: []job.Reason{"OOM"}}} },
		"captures the number":      func(s *job.Spec) { s.Watchdog = []job.LogRule{{Pattern: "loss", Max: new(1.0)}} },
		"named group":              func(s *job.Spec) { s.Metrics = []string{"loss (.*)"} },
		"the same keys":            func(s *job.Spec) { s.Sweep = &job.Sweep{Trials: []map[string]string{{"a": "1"}, {"b": "1"}}} },
		"a sweep needs values":     func(s *job.Spec) { s.Sweep = &job.Sweep{MaxParallel: 2} },
		"needs a --framework":      func(s *job.Spec) { s.ProcsPerNode = 2 },
		"name of an environment v": func(s *job.Spec) { s.Env = map[string]string{"A B": ""} },
	} {
		spec := job.Spec{Command: job.Args("true")}
		if err := spec.Validate(); err != nil {
			t.Fatal(err)
		}
		change(&spec)
		if err := spec.Validate(); !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want an error with %q", err, want)
		}
	}
}

func TestSlotsPutTheChiefFirst(t *testing.T) {
	for want, spec := range map[string]job.Spec{
		"main-0":                          {},
		"worker-0 worker-1":               {Nodes: job.Nodes{Min: 2, Max: 2}},
		"worker-0":                        {Nodes: job.Nodes{Min: 1, Max: 4}},
		"worker-0 ps-0 ps-1":              {Roles: []job.Role{{Name: "ps", Count: 2}}},
		"learner-0 actor-0":               {Roles: []job.Role{{Name: "learner"}, {Name: "actor"}}},
		"main-0 worker-0 worker-1 ps-0":   {Nodes: job.Nodes{Min: 2, Max: 2}, Roles: []job.Role{{Name: "ps"}, {Name: "main"}}},
		"launcher-0 worker-0 evaluator-0": {Roles: []job.Role{{Name: "evaluator"}, {Name: "worker"}, {Name: "launcher"}}},
	} {
		var names []string
		for rank, slot := range spec.Slots() {
			if again, ok := spec.Slot(rank); !ok || again.Name() != slot.Name() {
				t.Errorf("%s: rank %d is also %s", want, rank, again.Name())
			}
			names = append(names, slot.Name())
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	elastic := job.Spec{Nodes: job.Nodes{Min: 1, Max: 3}, Roles: []job.Role{{Name: "launcher"}}}
	last, ok := elastic.Slot(3)
	if _, beyond := elastic.Slot(4); !ok || beyond || last.Name() != "worker-2" {
		t.Errorf("the last rank of an elastic job is %s (%v), and there is one beyond: %v", last.Name(), ok, beyond)
	}
}

func TestASweepCrossesTrialsWithItsGrid(t *testing.T) {
	sweep := job.Sweep{
		Trials: []map[string]string{{"m": "a"}, {"m": "b"}},
		Grid:   []job.Axis{{Key: "x", Values: []string{"1", "2"}}, {Key: "y", Values: []string{"3", "4"}}},
	}
	var got []string
	for i := range sweep.Len() {
		p := sweep.Params(i)
		got = append(got, p["m"]+p["x"]+p["y"])
	}
	if fmt.Sprint(got) != "[a13 a14 a23 a24 b13 b14 b23 b24]" {
		t.Error(got)
	}
}

func TestParsers(t *testing.T) {
	show := func(value any, err error) string {
		if err != nil {
			return "refused"
		}
		return fmt.Sprint(value)
	}
	check := func(parse func(string) string, cases map[string]string) {
		for text, want := range cases {
			if got := parse(text); got != want {
				t.Errorf("%q is %s, want %s", text, got, want)
			}
		}
	}
	check(func(s string) string { return show(job.ParseDuration(s)) }, map[string]string{
		"90": "1m30s", "1h30m": "1h30m", "1.5d": "36h", "1d2h": "26h", "0": "0s",
		"-1s": "refused", "": "refused", "d": "refused", "1w": "refused", "999999d": "refused", "1:30:00": "refused",
	})
	check(func(s string) string { return show(job.ParseBytes(s)) }, map[string]string{
		"16Gi": "16Gi", "16 GiB": "16Gi", "1.5Gi": "1536Mi", "16g": "16G", "16GB": "16G", "16": "refused", "Gi": "refused", "-1Gi": "refused",
	})
	check(func(s string) string { return show(job.ParseNodes(s)) }, map[string]string{"2": "2", "2:4": "2:4", "4:2": "refused", "0": "refused"})
	check(func(s string) string {
		in, err := job.ParseInput(s)
		return show(in.Source+" at "+in.Destination(), err)
	}, map[string]string{
		"data/raw": "data/raw at data/raw", "/mnt/sets/": "/mnt/sets/ at sets", "../x": "../x at x", "a:b": "a at b", ":b": "refused",
		"s3://bucket/set": "s3://bucket/set at set", "s3://bucket/set:in": "s3://bucket/set at in", "remote:/x/y": "remote:/x/y at y", "remote:/x:in": "remote:/x at in",
	})
	check(func(s string) string {
		git, err := job.ParseGit(s)
		return show(git.URL+" "+git.Ref, err)
	}, map[string]string{
		"git@example.org:a/b.git": "git@example.org:a/b.git ", "git@example.org:a/b@feature/x": "git@example.org:a/b feature/x",
		"ssh://git@example.org/a@v1": "ssh://git@example.org/a v1", "/srv/repo@main": "/srv/repo main", "@main": "refused",
	})
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"1d2h", "1.5Gi", "2:4", "s3://b/k:d", "git@h:p@r", "abc.12"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := job.ParseDuration(text); err == nil {
			if again, err := job.ParseDuration(d.String()); err != nil || again != d || d < 0 {
				t.Errorf("%q is %v and then %v (%v)", text, d, again, err)
			}
		}
		if b, err := job.ParseBytes(text); err == nil {
			if again, err := job.ParseBytes(b.String()); err != nil || again != b {
				t.Errorf("%q is %v and then %v (%v)", text, b, again, err)
			}
		}
		if git, err := job.ParseGit(text); err == nil && !strings.HasPrefix(text, git.URL) {
			t.Errorf("%q has the URL %q", text, git.URL)
		}
		if in, err := job.ParseInput(text); err == nil && (!strings.HasPrefix(text, in.Source) || in.Destination() == "") {
			t.Errorf("%q is %+v", text, in)
		}
		if sweep, trial, ok := job.SplitTrialID(text); ok && job.TrialID(sweep, trial) != text {
			t.Errorf("%q is trial %d of %q", text, trial, sweep)
		}
	})
}
