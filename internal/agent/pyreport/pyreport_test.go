package pyreport

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/protocol/plan"
)

// run runs a hooked shell script among files, and returns the report. $PYTHON is an environment with no packages.
func run(t *testing.T, script string, files map[string]string) Report {
	t.Helper()
	tempDir := t.TempDir()
	replica := &launch.Replica{Plan: &plan.Plan{}, WorkDir: t.TempDir(), TempDir: func() (string, error) { return tempDir, nil }}
	for name, content := range files {
		if err := launch.WriteFile(replica.Abs(name), []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	env := map[string]string{"PATH": os.Getenv("PATH"), "HOME": "/home/me", "PYTHON": replica.Abs("bare/bin/python")}
	main := Hook(replica, launch.Process{Argv: []string{"sh", "-ec", "python3 -m venv --without-pip bare\n" + script}, Env: env})
	cmd := exec.CommandContext(t.Context(), main.Argv[0], main.Argv[1:]...)
	cmd.Dir = replica.WorkDir
	cmd.Env = envvars.List(main.Env)
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("%v: %s", err, out)
	}
	return Read(tempDir)
}

func TestPackagesComeFromEveryFolderAndTheFirstWins(t *testing.T) {
	t.Parallel()
	report := run(t, `printf '%s\n' "$PWD/first" "$PWD/second" >"$(echo bare/lib/*/site-packages)/shared.pth"; $PYTHON train.py`, map[string]string{
		"train.py": "",
		"first/torch-2.13.0+cpu.dist-info/METADATA":          "",
		"first/~umpy-1.0.dist-info/METADATA":                 "",
		"first/Typing_Extensions-4.1.dist-info/METADATA":     "",
		"second/torch-1.0.dist-info/METADATA":                "",
		"second/ruamel.yaml-0.18-py3.11.egg-info":            "",
		"second/net.egg-info/PKG-INFO":                       "Name: net\nVersion: 0.3.dev1\n",
		"second/flash_attn-2.5_cu12.dist-info/METADATA":      "Version: 2.5+cu12\n",
		"second/nameless.dist-info/without-a-version-inside": "",
	})
	want := map[string]string{"torch": "2.13.0+cpu", "typing-extensions": "4.1", "ruamel-yaml": "0.18", "net": "0.3.dev1", "flash-attn": "2.5+cu12"}
	if diff := cmp.Diff(want, report.Packages); diff != "" || !strings.HasPrefix(report.Version, "3.") {
		t.Errorf("Python %q: %s", report.Version, diff)
	}
}

func TestTheJobsOwnPythonOutranksThoseOfItsTools(t *testing.T) {
	t.Parallel()
	files := map[string]string{"train.py": "", "tool": "#!/usr/bin/env python3\n"}
	for _, script := range []string{
		"./tool; $PYTHON train.py; ./tool; python3 -c pass",
		"$PYTHON -m train; ./tool",
		"python3 -c pass; $PYTHON ./tool",
		"python3 train.py; $PYTHON train.py",
	} {
		if report := run(t, script, files); !strings.HasSuffix(report.Path, "bare/bin/python") {
			t.Errorf("%s: the report is of %s", script, report.Path)
		}
	}
}

func TestCachesThatAScriptSetsAreReported(t *testing.T) {
	t.Parallel()
	report := run(t, `HF_TOKEN=secret TORCH_HOME=/torch $PYTHON -c 'import os; os.environ["HF_HOME"] = "~/hf"'`, nil)
	if diff := cmp.Diff(map[string]string{"HOME": "/home/me", "HF_HOME": "/home/me/hf", "TORCH_HOME": "/torch"}, report.Caches); diff != "" {
		t.Error(diff)
	}
}

func TestWhichCommandsAreHooked(t *testing.T) {
	replica := &launch.Replica{Plan: &plan.Plan{}, WorkDir: t.TempDir(), TempDir: func() (string, error) { return t.TempDir(), nil }}
	for name, content := range map[string]string{"train": "#!/usr/bin/python3\n", "path.sh": "export PYTHONPATH=${PYTHONPATH:-src}\n"} {
		if err := os.WriteFile(filepath.Join(replica.WorkDir, name), []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for command, want := range map[string]bool{
		"true": false, "sleep 1": false, "./train": true, "timeout 5 python3.12 -m x": true, "uv run x": true,
		"bash other.sh": true, "bash path.sh": false, "sh -c PYTHONPATH=$PYTHONPATH:src": true,
		"sh -c PYTHONPATH=src:${PYTHONPATH:-}": true, `sh -c [ -z "$PYTHONPATH" ]`: false,
	} {
		main := Hook(replica, launch.Process{Argv: strings.Fields(command), Env: map[string]string{"PATH": "/usr/bin:/bin"}})
		if hooked := main.Env["PYTHONPATH"] != ""; hooked != want {
			t.Errorf("%s: hooked is %t", command, hooked)
		}
	}
}

func FuzzReport(f *testing.F) {
	f.Add("python\tversion\t3.12.4\npackage\tA_b.C\t1\ncache\tHOME\t/h\n")
	f.Fuzz(func(t *testing.T, text string) {
		for name, version := range parse(text).Packages {
			if version == "" || name != normalise(name) {
				t.Errorf("%q has the version %q", name, version)
			}
		}
	})
}
