package sbatchfile_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/specfile/sbatchfile"
	"github.com/stintml/stint/job"
)

const script = `#!/bin/bash
#SBATCH -J net -p gpu -A lab -t 1:00:00
#SBATCH --gres=gpu:a100:2 -c 4 --export=ALL,A=1,TOKEN,PATH --no-requeue

python train.py >logs/a/train.log
`

func target(features ...driver.Feature) sbatchfile.Target {
	features = append(features, driver.CPUs, driver.Memory, driver.Disk)
	return sbatchfile.Target{Name: "t", Capabilities: driver.Capabilities{Features: features}, Env: map[string]string{"TOKEN": "x", "PATH": "/bin"}}
}

func apply(spec job.Spec, text string, target sbatchfile.Target) (job.Spec, []string, error) {
	spec.Command = job.Args("job.sh")
	spec.Sbatch = &job.Sbatch{Text: text}
	notices, err := sbatchfile.Apply(&spec, target)
	return spec, notices, err
}

func TestLinesOverrideDefaultsAndTheJobOverridesLines(t *testing.T) {
	slurm := target(driver.Sbatch)
	slurm.Defaults = job.Spec{Queue: "cpu", Share: "site", Image: "site", Timeout: job.Duration(time.Minute), Resources: job.Resources{GPUs: 1, CPUs: 1, Memory: job.MiB}}
	given := slurm.Defaults
	given.Resources.CPUs = 8
	got, notices, err := apply(given, script, slurm)
	want := job.Spec{
		Name: "net", Command: job.Args("job.sh"), Queue: "gpu", Env: map[string]string{"A": "1"}, Secrets: []string{"TOKEN"}, Retry: job.Retry{Disruptions: new(0)},
		Resources: job.Resources{GPUs: 2, GPUType: "a100", CPUs: 8, Memory: job.MiB},
		Slurm:     &job.Slurm{Account: "lab", Time: job.Duration(time.Hour)},
		Sbatch: &job.Sbatch{Text: script, Options: strings.Fields(
			"--job-name=net --partition=gpu --account=lab --time=1:00:00 --gres=gpu:a100:2 --cpus-per-task=4 --export=ALL,A,TOKEN,PATH")},
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil || notices != nil {
		t.Error(diff, err, notices)
	}
}

func TestAScriptAsPeopleSaveIt(t *testing.T) {
	want, _, _ := apply(job.Spec{}, script, target())
	crlf := strings.ReplaceAll(script, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, saved := range map[string]string{
		"CRLF": crlf, "CR": strings.ReplaceAll(script, "\n", "\r"), "BOM": "\ufeff" + script, "UTF-16": utf16,
		"blank lines": "\n\n" + strings.ReplaceAll(script, "\n", "\n \n"), "Latin-1": script + "# caf\xe9\n", "no #!": strings.TrimPrefix(script, "#!/bin/bash\n"),
	} {
		text := sbatchfile.Decode([]byte(saved))
		got, _, err := apply(job.Spec{}, text, target())
		got.Sbatch.Text = script
		if diff := cmp.Diff(want, got); diff != "" || err != nil || !sbatchfile.Is("job", text) || strings.Contains(text, "\r") {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestNoticesOfCommands(t *testing.T) {
	for commands, want := range map[string]string{
		"cd $SLURM_SUBMIT_DIR\ncd sub\ncd ..": "",
		"cd ~/net && python train.py":         `job.sh:2: after "cd ~/net" the script uses the files there`,
		`cd "$SLURM_SUBMIT_DIR/.."`:           `job.sh:2: "cd $SLURM_SUBMIT_DIR/.." leads out of the snapshot`,
		"set -e\n#SBATCH --nodes=2":           "job.sh:3: this #SBATCH line follows a command",
	} {
		_, notices, err := apply(job.Spec{}, "#SBATCH -N1\n"+commands, target())
		if got := strings.Join(notices, "\n"); err != nil || !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%q gave %q, %v", commands, got, err)
		}
	}
}

func TestFolders(t *testing.T) {
	got := sbatchfile.Folders(script + `srun -o "$SLURM_SUBMIT_DIR/out/%t" run --in=data/x /abs/y a/../../z` + "\n# not/this")
	if diff := cmp.Diff([]string{"logs/a", "logs", "out"}, got); diff != "" {
		t.Error(diff)
	}
}

// A script gives a job or an error that says that it is invalid, on Slurm and elsewhere.
func FuzzApply(f *testing.F) {
	f.Add([]byte(script), true)
	f.Add([]byte("#SBATCH -N2 -a 1-3\nsrun -n 2 python a.py \\\n x\nmpirun ./a\ncd .."), false)
	f.Fuzz(func(t *testing.T, data []byte, onSlurm bool) {
		to := target()
		if onSlurm {
			to = target(driver.Sbatch)
		}
		text := sbatchfile.Decode(data)
		sbatchfile.Folders(text)
		spec, _, err := apply(job.Spec{}, text, to)
		if err == nil {
			err = sbatchfile.Check(&spec, to)
		}
		if err != nil && (!strings.HasPrefix(err.Error(), "job.sh") || !errors.Is(err, job.ErrInvalid) && !errors.Is(err, job.ErrUnsupported)) {
			t.Fatalf("the error is %q", err)
		}
	})
}
