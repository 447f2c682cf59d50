package slurm

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func render(t testing.TB, s settings, spec job.Spec) (string, error) {
	d, err := Backend().Open(driver.Target{Name: "hpc", Settings: &s})
	if err != nil {
		return "", err
	}
	spec.ID = "abc"
	submission, err := d.Render(t.Context(), &driver.Request{Spec: spec, Secrets: map[string]string{"TOKEN": "hush"}, DryRun: true})
	if err != nil {
		return "", err
	}
	return submission.Preview().Text, nil
}

func TestScript(t *testing.T) {
	script, err := render(t, settings{Container: pyxis}, job.Spec{
		Name: "My Exp", Queue: "gpu,spot", Share: "lab", Priority: new(0), Hold: true, After: []string{"first"}, Image: "nvcr.io/nvidia/pytorch:25.01",
		Nodes: job.Nodes{Min: 4, Max: 4}, Timeout: job.Duration(time.Hour), Grace: new(job.Duration(2 * time.Minute)),
		Resources: job.Resources{CPUs: 7.5, Memory: 16 * job.GiB, GPUs: 8, GPUType: "a100"},
		Sweep:     &job.Sweep{Grid: []job.Axis{{Key: "lr", Values: []string{"1", "2", "3"}}}, MaxParallel: 2},
		Slurm:     &job.Slurm{Account: "replaced", QOS: "long", Constraint: "ib&[a|b]", Reservation: "r1", Options: []string{"--exclusive", "--gres=lscratch:10"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for option := range strings.FieldsSeq(`job-name=my-exp comment=stint:abc array=0-2%2 nodes=4 cpus-per-task=8 mem=16384M gres=gpu:a100:8,lscratch:10
		partition=gpu,spot account=lab qos=long constraint=ib&[a|b] reservation=r1 time=73 nice=0 hold kill-on-invalid-dep=yes exclusive`) {
		if !strings.Contains(script, "\n#SBATCH --"+option+"\n") {
			t.Errorf("--%s is missing", option)
		}
	}
	if !strings.Contains(script, " --cpus-per-task=8 --container-image=nvcr.io#nvidia/pytorch:25.01 ") || t.Failed() {
		t.Errorf("the script is:\n%s", script)
	}
}

func TestRolesThatDifferAreComponents(t *testing.T) {
	spec := job.Spec{Queue: "gpu", Resources: job.Resources{GPUs: 4}, Roles: []job.Role{
		{Name: "ps", Count: 3, Resources: &job.Resources{CPUs: 2}}, {Name: "worker", Count: 2}, {Name: "main"},
	}}
	script, err := render(t, settings{}, spec)
	first, second, _ := strings.Cut(script, "#SBATCH hetjob\n")
	if err != nil || !strings.Contains(first, "--gres=gpu:4\n") || strings.Contains(second, "--gres") || strings.Count(script, "--nodes=3\n") != 2 ||
		strings.Count(script, "--partition=gpu\n") != 2 || !strings.Contains(second, " --whole : ") {
		t.Errorf("got %v and:\n%s", err, script)
	}
	if components := componentsOf(&spec, ""); componentOfRank(components, 2) != 0 || componentOfRank(components, 3) != 1 {
		t.Errorf("the components are %+v", components)
	}
}

func TestRefusals(t *testing.T) {
	options := func(options ...string) job.Spec { return job.Spec{Slurm: &job.Slurm{Options: options}} }
	for words, c := range map[string]struct {
		settings settings
		spec     job.Spec
	}{
		"not a host name":      {settings: settings{Host: "-oProxyCommand=x"}},
		"need a host":          {settings: settings{SSH: []string{"ssh"}}},
		"starts with /":        {settings: settings{Storage: "$SCRATCH/stint"}},
		"for stint alone":      {settings: settings{Storage: "~/"}},
		"control character":    {settings: settings{Storage: "/a\nb"}},
		"apptainer or pyxis":   {settings: settings{Container: "docker"}},
		"that Pyxis takes":     {settings{Container: pyxis}, job.Spec{Image: "$(x)"}},
		"queue":                {spec: job.Spec{Queue: "a\n#SBATCH --exclusive"}},
		"gpu type":             {spec: job.Spec{Resources: job.Resources{GPUs: 1, GPUType: "a,gpu"}}},
		"too little time":      {spec: job.Spec{Slurm: &job.Slurm{Time: job.Duration(time.Minute)}}},
		"no arrays of such":    {spec: job.Spec{Sweep: &job.Sweep{}, Roles: []job.Role{{Name: "worker"}, {Name: "ps", Resources: &job.Resources{CPUs: 1}}}}},
		"beyond Slurm's range": {spec: job.Spec{Priority: new(1 << 40)}},
		"one long option":      {spec: options("-N 2")},
		"use `stint logs`":     {spec: options("--outp=x")},
		"use --gpus":           {spec: options("--gres=gpu:2")},
		"set twice":            {spec: options("--qos=a", "--qos=b")},
	} {
		_, err := render(t, c.settings, c.spec)
		refused := errors.Is(err, job.ErrInvalid) || errors.Is(err, job.ErrUnsupported)
		if !refused || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want a refusal with %q", err, words)
		}
	}
}

func FuzzUsersTextCannotChangeTheScript(f *testing.F) {
	for _, text := range []string{"a b", "x\n#SBATCH --exclusive", "'; touch x; '", "$(x)`y`", `"\`, "a#b", "%j", "hetjob", "a\rb", "a|b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		lines := func(s settings, spec job.Spec) []string {
			script, _ := render(t, s, spec)
			return strings.Split(script, "\n")
		}
		plain := lines(settings{}, job.Spec{Name: "x", Queue: "x"})
		got := lines(settings{Storage: "/s/" + text}, job.Spec{
			Name: text, Queue: "x" + text, Command: job.Args(text), Env: map[string]string{"K": text}, Setup: []string{text}, Workdir: text,
			Labels: map[string]string{text: text}, Inputs: []job.Input{{Source: "remote:/" + text}},
		})
		if len(got) == 1 {
			return // refused
		}
		if len(got) != len(plain) {
			t.Fatalf("the script has %d lines, and not %d", len(got), len(plain))
		}
		for i, line := range got {
			option, value, _ := strings.Cut(line, "=")
			named := option == "#SBATCH --job-name" || option == "#SBATCH --partition"
			mayDiffer := named && !strings.ContainsAny(value, " \t\r'\"\\#$`;")
			if line != plain[i] && !mayDiffer {
				t.Errorf("line %d became %q", i+1, line)
			}
		}
	})
}
