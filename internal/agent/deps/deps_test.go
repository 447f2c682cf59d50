package deps

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const exported = `-e .
-e ./packages/my lib ; sys_platform == 'linux'
./vendor/plain
./vendor/x-1-py3-none-any.whl
Ruamel.YAML[jinja2]==0.18 \
    --hash=sha256:00
numpy==2.2 ; python_full_version < '3.11'
numpy==2.3 ; python_full_version >= '3.11'
torch==2.9.0+cu128
tool @ git+https://example.org/tool@abc
`

func TestLocalRequirements(t *testing.T) {
	folders, archives := localRequirements(exported)
	want := [][]string{{"-e .", "-e ./packages/my lib ; sys_platform == 'linux'", "-e ./vendor/plain"}, {"./vendor/x-1-py3-none-any.whl"}}
	if diff := cmp.Diff(want, [][]string{folders, archives}); diff != "" {
		t.Error(diff)
	}
}

func TestWhatIsTakenFromTheBase(t *testing.T) {
	// The first folder on the path wins. A package that the lock has twice is installed, since only uv knows which applies.
	base := &basePython{Installed: []string{
		"ruamel_yaml-0.18.dist-info", "numpy-2.2.dist-info", "tool-1.dist-info", "torch-2.8.0a0+nv.dist-info", "ruamel.yaml-0.1-py3.11.egg-info",
	}}
	wanted := parsePins(exported)
	got := [][]string{base.has(wanted), base.ownFrameworks(), base.differences("uv.lock", wanted)}
	want := [][]string{{"ruamel-yaml"}, {"torch"}, {
		"the job uses the installed torch 2.8.0a0+nv, though uv.lock asks for 2.9.0+cu128; for that version, use an image without torch",
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWithInterpreter(t *testing.T) {
	const quoted = "#!/bin/sh\n'''exec' '/a b/python' \"$0\" \"$@\"\n' '''\nrun()\n"
	for _, c := range [][3]string{
		{"#!/opt/conda/bin/python3.11\nrun()\n", "/v/python", "#!/v/python\nrun()\n"},
		{"#!/usr/bin/python\nrun()\n", "/a b/python", quoted},
		{quoted, "/v/python", "#!/v/python\nrun()\n"},
		{"#!/opt/python/bin/bash\npython\n", "/v/python", "#!/opt/python/bin/bash\npython\n"},
	} {
		if got, changed := withInterpreter(c[0], c[1]); got != c[2] || changed != (c[0] != c[2]) {
			t.Errorf("%q became %q", c[0], got)
		}
	}
}

func TestAToolsOutputHoldsNoSecret(t *testing.T) {
	var out strings.Builder
	log := &toolLog{out: &out, hide: hideSecrets(map[string]string{"TOKEN": "c0rrect-h0rse", "USER": "me"})}
	for _, piece := range []string{"Resolved some\n + six==1\nerror: https://example.org/c0rrect", "-h0rse/simple", " is gone"} {
		_, _ = log.Write([]byte(piece))
	}
	log.flush()
	const failure = "error: https://example.org/****/simple is gone\n"
	if out.String() != "Resolved some\n"+failure || log.failure.String() != failure {
		t.Errorf("the log is %q, and the failure %q", &out, &log.failure)
	}
}

func FuzzRequirements(f *testing.F) {
	f.Add(exported)
	f.Fuzz(func(t *testing.T, text string) {
		for name := range parsePins(text) {
			if name != strings.ToLower(name) || strings.ContainsAny(name, "_. ") {
				t.Errorf("%q is not normalised", name)
			}
		}
		folders, _ := localRequirements(text)
		for _, line := range folders {
			if !strings.HasPrefix(line, "-e ") {
				t.Errorf("%q is not editable", line)
			}
		}
	})
}
