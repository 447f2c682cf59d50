package framework

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// TestMain lets the test program stand in for the agent.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && Commands[os.Args[1]] != nil {
		os.Exit(Commands[os.Args[1]](context.Background(), os.Args[2:]))
	}
	os.Exit(m.Run())
}

// planned returns the launch of one rank of a job whose replicas are on hosts of their own.
func planned(t *testing.T, p plan.Plan, rank int, env map[string]string) (launch.Launch, *launch.Replica) {
	t.Helper()
	agent, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var members []launch.Member
	for _, slot := range p.Spec.Slots() {
		members = append(members, launch.Member{
			Name: slot.Name(), Role: slot.Role.Name, Index: slot.Index, Rank: slot.Rank,
			Host: fmt.Sprint("host", slot.Rank), Ports: []int{100, 101, 102, 103},
		})
	}
	tempDir := t.TempDir()
	node := &launch.Replica{
		Plan: &p, Slot: p.Spec.Slots()[rank], JobID: "id", WorkDir: t.TempDir(), Agent: agent, Log: new(strings.Builder),
		TempDir: func() (string, error) { return tempDir, nil },
		Secrets: map[string]string{plan.KeySecret: "key", "TOKEN": "hush"},
	}
	main := launch.Process{Argv: slices.Concat(p.Spec.Entrypoint, node.Slot.Role.Command.Argv()), Env: map[string]string{"PATH": os.Getenv("PATH"), "TOKEN": "hush"}}
	for _, more := range []map[string]string{env, node.Slot.Role.Env} {
		for name, value := range more {
			main.Env[name] = value
		}
	}
	result, err := NewLaunch(t.Context(), node, members, main)
	if err != nil {
		t.Fatal(err)
	}
	if result.Close != nil {
		t.Cleanup(result.Close)
	}
	return result, node
}

func TestVariables(t *testing.T) {
	two := job.Nodes{Min: 2, Max: 2}
	command := job.Args("./train")
	for name, c := range map[string]struct {
		spec      job.Spec
		rank      int
		inherited map[string]string
		want      map[string]string
	}{
		"pytorch replaces what is inherited": {
			job.Spec{Framework: job.PyTorch, Nodes: two, Resources: job.Resources{GPUs: 8}}, 1,
			map[string]string{"RANK": "5", "PET_STANDALONE": "1"},
			map[string]string{"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "host0", "PET_MASTER_PORT": "100", "PET_NPROC_PER_NODE": "8", "PET_STANDALONE": "", "LOCAL_RANK": ""},
		},
		"the job's own variables win": {
			job.Spec{Framework: job.PyTorch, Nodes: two, Env: map[string]string{"MASTER_PORT": "29500", "PET_MAX_RESTARTS": "2"}}, 0, nil,
			map[string]string{"MASTER_PORT": "29500", "PET_MASTER_PORT": "29500", "PET_MAX_RESTARTS": "2"},
		},
		"an elastic job counts its main replica": {
			job.Spec{Framework: job.PyTorch, Nodes: job.Nodes{Min: 1, Max: 4}, Roles: []job.Role{{Name: job.RoleMain}}}, 1, nil,
			map[string]string{"PET_NNODES": "2:5", "PET_RDZV_ENDPOINT": "host0:100", "PET_LOCAL_ADDR": "host1"},
		},
		"tensorflow keeps the evaluator out of the cluster": {
			job.Spec{Framework: job.TensorFlow, Roles: []job.Role{{Name: job.RolePS}, {Name: job.RoleEvaluator}, {Name: job.RoleMain}, {Name: job.RoleWorker}}}, 3, nil,
			map[string]string{"TF_CONFIG": `{"cluster":{"chief":["host0:100"],"ps":["host2:100"],"worker":["host1:100"]},"task":{"type":"evaluator","index":0}}`},
		},
		"jax": {
			job.Spec{Framework: job.JAX, Nodes: two}, 1, nil,
			map[string]string{"JAX_COORDINATOR_ADDRESS": "host0:100", "JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "1"},
		},
	} {
		c.spec.Command = command
		result, _ := planned(t, plan.Plan{Spec: c.spec}, c.rank, c.inherited)
		for variable, want := range c.want {
			if got := result.Main.Env[variable]; got != want {
				t.Errorf("%s: %s=%q, want %q", name, variable, got, want)
			}
		}
	}
}

func TestWhatRunsUnderTorchrun(t *testing.T) {
	for line, want := range map[string]bool{
		"python train.py":                          true,
		"/env/bin/python3.12 -u -m pkg torchrun":   true,
		"python -m torch.distributed.run train.py": false,
		"torchrun train.py":                        false,
		"accelerate launch train.py":               false,
		"sh run.sh":                                false,
	} {
		result, _ := planned(t, plan.Plan{Spec: job.Spec{Framework: job.PyTorch, Entrypoint: []string{"uv", "run"}, Command: job.Args(strings.Fields(line)...)}}, 0, nil)
		if got := slices.Contains(result.Main.Argv, workerCommand); got != want || result.Main.Argv[0] != "uv" {
			t.Errorf("%s runs as %q", line, result.Main.Argv)
		}
	}
}

func TestACommandThatRunsOnlyOnceSaysSo(t *testing.T) {
	for line, want := range map[string]bool{"sh -c env": true, "./train": true, "python train.py": false, "sh -c torchrun": false, "python -m torch.distributed.run x": false} {
		for _, name := range []job.Framework{job.PyTorch, job.DeepSpeed} {
			_, node := planned(t, plan.Plan{Spec: job.Spec{Framework: name, ProcsPerNode: 2, Command: job.Args(strings.Fields(line)...)}}, 0, nil)
			if said := fmt.Sprint(node.Log); strings.Contains(said, "runs once on each node") != want {
				t.Errorf("%s under %s: the log has %q", line, name, said)
			}
		}
	}
}

func TestHelpers(t *testing.T) {
	main := job.Role{Name: job.RoleMain}
	workers := job.Role{Name: job.RoleWorker, Count: 2}
	ps := job.Role{Name: job.RolePS}
	for _, c := range []struct {
		framework job.Framework
		roles     []job.Role
		want      []bool
	}{
		{"", []job.Role{workers, ps, {Name: "cache"}}, []bool{false, false, true, true}},
		{"", []job.Role{{Name: "actor", Count: 2}}, []bool{false, false}},
		{job.TensorFlow, []job.Role{workers, ps}, []bool{false, false, true}},
		{job.TensorFlow, []job.Role{main, workers, ps}, []bool{false, true, true, true}},
		{job.PyTorch, []job.Role{main, workers}, []bool{false, false, false}},
		{job.MPI, []job.Role{workers}, []bool{false, true}},
	} {
		p := &plan.Plan{Spec: job.Spec{Framework: c.framework, Roles: c.roles}}
		var got []bool
		for _, slot := range p.Spec.Slots() {
			got = append(got, isHelper(&launch.Replica{Plan: p, Slot: slot}))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%q with %v: helpers %v, want %v", c.framework, c.roles, got, c.want)
		}
	}
}

// startWorker does what a launcher does, and returns the worker's exit code and output.
func startWorker(t *testing.T, l launch.Launch, node *launch.Replica, restart int) (int, string) {
	t.Helper()
	cmd := exec.Command(node.Agent, workerCommand)
	cmd.Env = append(envvars.List(l.Main.Env), fmt.Sprint("TORCHELASTIC_RESTART_COUNT=", restart))
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return cmd.ProcessState.ExitCode(), string(out)
}

func TestWorkerOutlivesItsStartUnderOpenMPI(t *testing.T) {
	l, node := planned(t, plan.Plan{Spec: job.Spec{Framework: job.PyTorch, Command: job.Args("true")},
		Site: plan.Site{Operator: true, Launcher: []string{"hyperpodrun"}}}, 0, nil)
	l.Main.Env["OMPI_COMM_WORLD_RANK"] = "0"
	started := time.Now()
	code, out := startWorker(t, l, node, 0)
	if lived := time.Since(started); code != 0 || lived < shortestLife {
		t.Errorf("the worker gave %d and %q after %v, want 0 after at least %v", code, out, lived, shortestLife)
	}
}

func TestOperatorsLauncherRestartsWorkersItself(t *testing.T) {
	l, node := planned(t, plan.Plan{
		Spec: job.Spec{Framework: job.PyTorch, ProcsPerNode: 4, Command: job.Args("sh", "-c", `echo "$0"; kill -KILL $$`, "${local_rank}")},
		Site: plan.Site{Operator: true, Launcher: []string{"hyperpodrun", "--nnodes=2"}},
	}, 0, nil)
	if diff := cmp.Diff([]string{"hyperpodrun", "--nnodes=2", "--nproc-per-node=4", "--no-python", node.Agent, workerCommand}, l.Main.Argv); diff != "" {
		t.Error(diff)
	}
	if code, out := startWorker(t, l, node, 0); code != 137 || out != "${local_rank}\n" {
		t.Errorf("the worker exited with %d and printed %q", code, out)
	}
	failed := l.ExitCode(1)
	succeeded := l.ExitCode(0)
	if failed != 137 || succeeded != 0 || len(l.Failed) > 0 {
		t.Errorf("exit codes %d and %d, and %d failures reported", failed, succeeded, len(l.Failed))
	}
}

func TestFailuresAreCountedByRoundAndForgivenOnAChangeOfSize(t *testing.T) {
	w := &failureWatch{failed: make(chan int, 1), tolerated: 1}
	w.record(failure{Code: 1, Restart: 0})
	w.record(failure{Code: 2, Restart: 0})
	w.resetCount()
	w.record(failure{Code: 3, Restart: 1})
	if len(w.failed) > 0 {
		t.Fatal("a tolerated failure was reported")
	}
	w.record(failure{Code: 4, Restart: 2})
	w.record(failure{Code: 5, Restart: 2})
	if code := <-w.failed; code != 4 || w.first.Code != 4 {
		t.Errorf("reported %d and kept %d, want the round's first", code, w.first.Code)
	}
}

func TestMPIFilesHoldNoSecretOfTheJob(t *testing.T) {
	l, node := planned(t, plan.Plan{Spec: job.Spec{Framework: job.MPI, Nodes: job.Nodes{Min: 2, Max: 2}, Command: job.Script("mpirun ./a.out")}}, 0, nil)
	tempDir, _ := node.TempDir()
	files, _ := filepath.Glob(filepath.Join(tempDir, "*.json"))
	for _, file := range files {
		if data, _ := os.ReadFile(file); bytes.Contains(data, []byte("hush")) {
			t.Errorf("%s holds a secret", file)
		}
	}
	var h host
	if err := launch.ReadJSON(l.Main.Argv[2], &h); err != nil || h.Launcher[0] != "sh" || len(files) != 3 {
		t.Fatalf("launcher %q, files %q, error %v", h.Launcher, files, err)
	}
	// ssh's stand-in connects to the job's nodes only.
	out, _ := exec.Command(h.LauncherEnv["HYDRA_LAUNCHER_EXEC"], "stranger", "true").CombinedOutput()
	if !strings.Contains(string(out), "stranger is not one of the job's nodes") {
		t.Errorf("got %q", out)
	}
}

func TestCalls(t *testing.T) {
	for text, want := range map[string]bool{
		`["mpirun", "./a.out"]`:                         true,
		`["sh", "-c", "cd x&&/opt/bin/mpirun ./a.out"]`: true,
		`["sh", "-c", "# under mpirun\n./a.out"]`:       false,
		`["python", "train.py", "--via", "mpirun"]`:     false,
		`[]`: false,
	} {
		r := &replica{Replica: &launch.Replica{}}
		if err := json.Unmarshal([]byte(text), &r.command); err != nil || r.calls("mpirun") != want {
			t.Errorf("%s: want %v (%v)", text, want, err)
		}
	}
}

func TestEveryFrameworkHasALauncher(t *testing.T) {
	want := slices.Sorted(slices.Values(job.Frameworks()))
	if diff := cmp.Diff(want, slices.Sorted(maps.Keys(launchers))); diff != "" {
		t.Errorf("job/framework.go (-) and the launchers (+) disagree:\n%s", diff)
	}
}
