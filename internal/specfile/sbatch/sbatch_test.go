package sbatch_test

import (
	"errors"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/job"
)

func read(script string) (options []string, err error) {
	words, err := sbatch.ReadDirectives(script)
	for _, word := range words {
		options = append(options, word.Text)
	}
	return options, err
}

var goodScripts = map[string][]string{
	"#!/bin/bash\n#SBATCH --nodes=2\n#SBATCH --time 10":            {"--nodes=2", "--time=10"},
	"#SBATCH -N2 -n 4 -vO -k -J name":                              {"--nodes=2", "--ntasks=4", "--verbose", "--overcommit", "--no-kill", "--job-name=name"},
	"#SBATCH\t--mem=1G\t# it's a comment\n#SBATCH -c 2#so is this": {"--mem=1G", "--cpus-per-task=2"},
	`#SBATCH -J "a # b" --comment='c "d"' -o e\ f\#`:               {"--job-name=a # b", `--comment=c "d"`, "--output=e f#"},
	"#SBATCH --out=$HOME/x --part gpu --tasks-per-node=2":          {"--output=$HOME/x", "--partition=gpu", "--ntasks-per-node=2"},
	"#SBATCH --exclusive --exclusive=user --time-min=1 --time=2":   {"--exclusive", "--exclusive=user", "--time-min=1", "--time=2"},
	"#SBATCH --site-flag --site-value 3 --site-pair=4":             {"--site-flag", "--site-value=3", "--site-pair=4"},
	"\n  # note\n#SBATCH -N 1\n\necho\n#SBATCH -N 2":               {"--nodes=1"},
	" #SBATCH -N 2\n# SBATCH -N 3\n##SBATCH -N 4\n#sbatch -N 5":    nil,
	"#SBATCH -N 1\n#SBATCH hetjob\n#SBATCH -N 2":                   {"--nodes=1", "hetjob", "--nodes=2"},
	"#SBATCH\n#SBATCH--hold":                                       {"--hold"},
}

func TestReadDirectives(t *testing.T) {
	for script, want := range goodScripts {
		got, err := read(script)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%q: %v\n%s", script, err, diff)
		}
	}
}

var badLines = map[string]string{
	"--job-name=my job":         `"job" is no option`,
	"--nodes = 2":               `"2" is no option`,
	"\u2013-nodes=2":            "word processor",
	`--comment="open`:           "not closed",
	"--gpu=1":                   "is the start of",
	"-Z":                        "no option -Z",
	"--hold=yes":                "takes no value",
	"--time":                    "needs a value",
	"---time=1":                 "two hyphens",
	"--mail-user\n#SBATCH -N 2": "needs a value",
}

func TestBadDirectivesNameTheirLine(t *testing.T) {
	for line, want := range badLines {
		_, err := read("#!/bin/sh\n\n#SBATCH " + line + "\n")
		if fault, ok := errors.AsType[*sbatch.LineError](err); !ok || fault.Line != 3 || !strings.Contains(fault.Message, want) {
			t.Errorf("%q gave %#v, want line 3 and %q", line, err, want)
		}
	}
}

func TestSize(t *testing.T) {
	const gib = 1024 * job.MiB
	for options, want := range map[string]sbatch.Size{
		"":                            {},
		"--nodes=2-4 --gres=gpu":      {Nodes: 2, PerNode: job.Resources{GPUs: 1}},
		"--gres=lscratch:9,gpu:t4:2":  {PerNode: job.Resources{GPUs: 2, GPUType: "t4"}},
		"--gres=gpu:a100 --tmp=1T":    {PerNode: job.Resources{GPUs: 1, GPUType: "a100", Disk: 1024 * gib}},
		"--nodes=2 --gpus=8":          {Nodes: 2, PerNode: job.Resources{GPUs: 4}},
		"--ntasks=4 --mem-per-cpu=1G": {TasksPerNode: 4, PerNode: job.Resources{CPUs: 4, Memory: 4 * gib}},
		"--ntasks=8 --ntasks-per-node=4 --cpus-per-task=2 --gpus-per-task=1": {Nodes: 2, TasksPerNode: 4, PerNode: job.Resources{CPUs: 8, GPUs: 4}},
		"--gpus-per-node=2 --cpus-per-gpu=6 --mem-per-gpu=2gb":               {PerNode: job.Resources{CPUs: 12, GPUs: 2, Memory: 4 * gib}},
		"--gpus=2 --ntasks-per-gpu=2 --mem=500":                              {TasksPerNode: 4, PerNode: job.Resources{CPUs: 4, GPUs: 2, Memory: 500 * job.MiB}},
	} {
		if got := sbatch.Options(strings.Fields(options)).Size(); got != want {
			t.Errorf("%s: got %+v, want %+v", options, got, want)
		}
	}
}

func TestParseTime(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Minute, "1:30": 2 * time.Minute, "48:00:00": 48 * time.Hour, "2-12": 60 * time.Hour,
		"1-0:30": 24*time.Hour + 30*time.Minute, "0-00:00:01": time.Minute, "0": 0, "unlimited": 0,
	} {
		if got, err := sbatch.ParseTime(text); got != want || err != nil {
			t.Errorf("%s: got %v, %v, want %v", text, got, err, want)
		}
	}
}

func TestParseArray(t *testing.T) {
	got, err := sbatch.ParseArray("20,0-9:4,4%2")
	if diff := cmp.Diff(sbatch.Array{Indexes: []int{0, 4, 8, 20}, MaxParallel: 2}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestCheckValue(t *testing.T) {
	for _, option := range strings.Fields("--time=2h --time=1:2:3:4 --time= --mem=1.5G --mem=G --nodes=0 --ntasks=2-3 --gpus=$N --array=5-1 --array=1-9:0 --array=0-10000 --array=1%x --open-mode=add") {
		if sbatch.CheckValue(option) == nil {
			t.Errorf("%s was taken", option)
		}
	}
}

func TestFlagsOverrideLines(t *testing.T) {
	for _, c := range []struct {
		lines  string
		change func(*job.Spec)
		want   string
	}{
		{"--gpus-per-task=1 --mem-per-cpu=1G --nodes=2-4", func(*job.Spec) {}, "--gpus-per-task=1 --mem-per-cpu=1G --nodes=2-4"},
		{"--nodes=2 --gpus-per-node=4", func(s *job.Spec) { s.Nodes.Min = 8 }, "--gpus-per-node=4 --nodes=8"},
		{"--gpus-per-node=a100:4", func(s *job.Spec) { s.Resources.GPUs = 2 }, "--gpus-per-node=a100:2"},
		{"--nodes=2 --gpus=8", func(s *job.Spec) { s.Resources.GPUs = 1 }, "--nodes=2 --gpus=2"},
		{"--gres=gpu:4,disk:1", func(s *job.Spec) { s.Resources.GPUType = "t4" }, "--gres=gpu:t4:4,disk:1"},
		{"--gres=gpu:4 --gpu-bind=closest", func(s *job.Spec) { s.Resources.GPUs = 0 }, ""},
		{"--ntasks=4 --cpus-per-task=8", func(s *job.Spec) { s.Resources.CPUs = 8 }, "--ntasks=4 --cpus-per-task=2"},
		{"--mem-per-cpu=1G hetjob --mem-per-cpu=2G", func(s *job.Spec) { s.Resources.Memory = job.MiB }, "--mem=1M hetjob --mem-per-cpu=2G"},
	} {
		options := sbatch.Options(strings.Fields(c.lines))
		size := options.Size()
		spec := job.Spec{Name: "job", Command: job.Args("job.sh"), Sbatch: &job.Sbatch{Options: options}, Nodes: job.Nodes{Min: size.Nodes}, Resources: size.PerNode}
		c.change(&spec)
		got := sbatch.Effective(&spec)
		if text := strings.Join(got.Without("job-name"), " "); text != c.want || got.Value("job-name") != "job.sh" {
			t.Errorf("%s: got %s, want %s", c.lines, got, c.want)
		}
	}
}

func TestFileName(t *testing.T) {
	env := map[string]string{"SLURM_JOB_ID": "128", "SLURM_JOB_NAME": "net", "USER": "me", "SLURM_ARRAY_JOB_ID": "120", "SLURM_ARRAY_TASK_ID": "17"}
	for pattern, want := range map[string]string{
		"%x-%j.out": "net-128.out", "%A_%4a.%b": "120_0017.7", "%u/%N/%9N": "me/n1/n1", "100%%-%s-%J": "100%-batch-128",
		"%99j": "0000000128", `a\%j`: "a%j", "%z%": "%z%",
	} {
		if got := sbatch.FileName(pattern, "n1", env); got != want {
			t.Errorf("%s: got %s, want %s", pattern, got, want)
		}
	}
}

// Whatever a script holds, it is refused with one of its lines, or its options can be written as lines that mean the same.
func FuzzDirectives(f *testing.F) {
	for script := range goodScripts {
		f.Add(script)
	}
	for line := range badLines {
		f.Add("#SBATCH " + line)
	}
	f.Add("#SBATCH -a 1-9:2%3 -t 1-2:3 --gres=gpu:x:2 --mem-per-cpu=9T -n 99 -c 7 -o %5j --signal=B:USR1@9")
	f.Fuzz(func(t *testing.T, script string) {
		options, err := read(script)
		if err != nil {
			if fault, ok := errors.AsType[*sbatch.LineError](err); !ok || fault.Line < 1 || fault.Line > strings.Count(script, "\n")+1 {
				t.Fatalf("the error names no line: %#v", err)
			}
			return
		}
		var written strings.Builder
		for _, option := range options {
			if strings.ContainsFunc(option, unicode.IsControl) {
				return
			}
			_, value := sbatch.Split(option)
			_ = sbatch.CheckValue(option)
			sbatch.ParseSignal(value)
			sbatch.FileName(value, "", nil)
			written.WriteString(sbatch.Directive(option) + "\n")
		}
		again, err := read(written.String())
		if diff := cmp.Diff(options, again); diff != "" || err != nil {
			t.Fatalf("%q: %v\n%s", written.String(), err, diff)
		}
		size := sbatch.Options(options).Size()
		if node := size.PerNode; min(size.Nodes, size.TasksPerNode, node.GPUs) < 0 || node.CPUs < 0 || min(node.Memory, node.Disk) < 0 {
			t.Fatalf("the size is %+v", size)
		}
	})
}
