package agent_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

func TestArgumentsAndOutputAreUntouched(t *testing.T) {
	t.Parallel()
	args := []string{"a b", "", "{'k':1}", "$HOME", "$(HOME)", "*", "a;b", "two\nlines", "{{other}}"}
	script := `printf '[%s]' "$@"; printf '\n\n  \r\377\000' >&2; head -c 1048576 /dev/zero | tr '\0' x; cat`
	s := newSite(t, "", job.Spec{Command: job.Args(append([]string{"sh", "-c", script, "sh"}, args...)...)})
	record := s.run(0)
	want := "[" + strings.Join(args, "][") + "]\n\n  \r\xff\x00" + strings.Repeat("x", 1<<20)
	if got := s.log(1, "main-0"); got != want {
		t.Errorf("the log has %d bytes, %.100q; want %d", len(got), got, len(want))
	}
	wantEqual(t, "the log's size", record.LogSize, int64(len(want)))
	wantVerdict(t, record, "succeeded//0", false)
}

func TestExitCodes(t *testing.T) {
	t.Parallel()
	files := map[string]string{"crlf.x": "#!/bin/sh\r\necho\r\n", "alien.x": "\x7fELF\x02\x01\x01\x00\x00\x00", "bare.x": "exit 9\n"}
	for name, c := range map[string]struct {
		spec          job.Spec
		agent         int
		want, message string
	}{
		"own code":          {job.Spec{Command: job.Script("exit 42")}, 42, "failed/Error/42", "code 42"},
		"script stops":      {job.Spec{Command: job.Script("false\necho done")}, 1, "failed/Error/1", ""},
		"signal":            {job.Spec{Command: job.Script("kill -USR1 $$")}, -1, "failed/Error/*", "SIGUSR1"},
		"reserved code":     {job.Spec{Command: job.Script("exit 213")}, 1, "failed/Error/213", ""},
		"not found":         {job.Spec{Command: job.Args("no-such-program")}, 127, "failed/CannotStart/127", "command not found"},
		"not executable":    {job.Spec{Command: job.Args("/etc/passwd")}, 126, "failed/CannotStart/126", "permission denied"},
		"Windows lines":     {job.Spec{Command: job.Args("./crlf.x")}, 127, "failed/CannotStart/127", "Windows line endings"},
		"another machine":   {job.Spec{Command: job.Args("./alien.x")}, 126, "failed/CannotStart/126", "exec format error"},
		"no #! line":        {job.Spec{Command: job.Args("./bare.x")}, 9, "failed/Error/9", ""},
		"setup fails":       {job.Spec{Command: job.Args("true"), Setup: []string{"exit 5"}}, 5, "failed/SetupFailed/5", ""},
		"bad pattern":       {job.Spec{Command: job.Args("true"), Metrics: []string{"("}}, 125, "failed/SetupFailed/", "metrics"},
		"no MLflow":         {job.Spec{Command: job.Args("true"), Model: &job.Model{Name: "m"}}, 125, "failed/SetupFailed/", "MLFLOW_TRACKING_URI"},
		"nothing to resume": {job.Spec{Command: job.Args("true"), Resume: "gone"}, 125, "failed/SetupFailed/", "nothing on this target to resume from"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "", c.spec)
			s.ship(files)
			if c.agent < 0 {
				c.agent = 128 + int(syscall.SIGUSR1)
			}
			record := s.run(c.agent)
			wantReplica(t, record, c.want)
			wantVerdict(t, record, c.want, false)
			wantIn(t, record.Message, c.message)
		})
	}
}

func TestEnvironment(t *testing.T) {
	t.Parallel()
	s := newSite(t, "", job.Spec{
		Command: job.Args("env"),
		Env:     map[string]string{"LR": "{{lr}}", "WHERE": "{{job_id}} {{checkpoint_dir}} {{x}}", "CUDA_VISIBLE_DEVICES": "7", "EMPTY": ""},
		Sweep:   &job.Sweep{Grid: []job.Axis{{Key: "lr", Values: []string{"1", "{{job_id}}"}}}},
	})
	s.private.Environ = append(s.private.Environ, "CUDA_VISIBLE_DEVICES=5", "STINT_RANK=9", plan.WebhookSecret+"=outer")
	s.private.Secrets["TOKEN"] = "hunter2"
	cmd := s.command("--trial", "1", "--attempt", "3", "--gpus", "1,2")
	cmd.Env = []string{"AGENT_ONLY=1"}
	s.launch(cmd).exits(0)

	s.plan.Spec.ID += ".1"
	checkpoints := filepath.Join(s.plan.Site.Root, jobdir.Checkpoints(s.id()))
	want := []string{
		"CUDA_VISIBLE_DEVICES=1,2", "EMPTY=", "GATES=" + s.gates, "LR={{job_id}}", "PATH=" + os.Getenv("PATH"),
		"PWD=" + s.workPath(3, ""), "PYTHONUNBUFFERED=1", "STINT_ATTEMPT=3", "STINT_CHECKPOINT_DIR=" + checkpoints,
		"STINT_HOSTS=127.0.0.1", "STINT_JOB_ID=" + s.id(), "STINT_NODES=1", "STINT_RANK=0", "STINT_ROLE=main", "STINT_TOKEN=" + s.token,
		"TOKEN=hunter2", "WHERE=" + s.id() + " " + checkpoints + " {{x}}", "",
	}
	if diff := cmp.Diff(want, strings.Split(s.log(3, "main-0"), "\n")); diff != "" {
		t.Error(diff)
	}
}

func TestStrangerGetsAHome(t *testing.T) {
	t.Parallel()
	s := newSite(t, `touch "$HOME/a" "$TMPDIR/b"; echo "$HOME"`, job.Spec{})
	s.private.Environ = nil
	cmd := s.command()
	cmd.Env = []string{"TMPDIR=/no/such/folder"}
	s.launch(cmd).exits(0)
	if home := strings.TrimSpace(s.log(1, "main-0")); home == "" || exists(home) {
		t.Errorf("the home %q should have been made, and then removed", home)
	}
}

func TestOnlyOneAgentRunsAnAttempt(t *testing.T) {
	t.Parallel()
	s := newSite(t, `echo ran >> "$GATES/runs"; await go`, job.Spec{})
	first := s.start("--attempt", "1")
	s.awaitMark("runs")
	second := s.start("--attempt", "1")
	second.exits(125)
	wantIn(t, second.stderr.String(), "another agent")
	s.open("go")
	first.exits(0)
	s.start("--attempt", "1").exits(125)
	wantEqual(t, "runs", read(filepath.Join(s.gates, "runs")), "ran\n")
	wantVerdict(t, s.record(1, "main-0"), "succeeded//0", false)
}

func TestResultsSurviveFailure(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	output := filepath.Join(t.TempDir(), "out")
	write(t, filepath.Join(data, "set.csv"), "1,2")
	s := newSite(t, `cat data/set.csv extra/set.csv > out/new; echo b > edited; echo x > unkept; exit 3`,
		job.Spec{Keep: []string{"out/**", "edited"}, Output: output})
	s.ship(map[string]string{"out/old": "", "edited": "a\n"})
	s.plan.Links = map[string]string{"data": data}
	s.plan.Code.Inputs = map[string]string{"extra": s.pack(s.root(), data)}
	record := s.run(3)
	if diff := cmp.Diff(map[string]string{"out/new": "1,21,2", "edited": "b\n"}, s.results(s.root(), 1)); diff != "" {
		t.Error(diff)
	}
	wantEqual(t, "the number of results", record.ResultFiles, 2)
	wantEqual(t, "the copy", read(filepath.Join(output, "out/new")), "1,21,2")
	wantEqual(t, "the linked input", read(filepath.Join(data, "set.csv")), "1,2")
}

func TestUnsavedResultsFailTheJob(t *testing.T) {
	t.Parallel()
	s := newSite(t, "echo x > model", job.Spec{Output: "/dev/null/out"})
	record := s.run(125)
	wantVerdict(t, record, "failed/SaveFailed/0", false)
	wantIn(t, record.Message, "/dev/null/out")
	wantEqual(t, "the model", s.results(s.root(), 1)["model"], "x\n")
}

func TestInputIsNotPlacedThroughALink(t *testing.T) {
	t.Parallel()
	s := newSite(t, "true", job.Spec{})
	data := t.TempDir()
	write(t, filepath.Join(data, "inner/precious"), "x")
	s.plan.Links = map[string]string{"data": data, "data/inner": t.TempDir()}
	wantReplica(t, s.run(125), "failed/SetupFailed/")
	wantEqual(t, "the user's file", read(filepath.Join(data, "inner/precious")), "x")
}

func TestInPlaceLeavesTheFolderAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write(t, filepath.Join(dir, "data/in"), "x")
	s := newSite(t, "cp data/in made", job.Spec{InPlace: true, Workdir: dir})
	s.plan.Links = map[string]string{"data": filepath.Join(dir, "data")}
	wantEqual(t, "the number of results", s.run(0).ResultFiles, 0)
	wantEqual(t, "the files", read(filepath.Join(dir, "made"))+read(filepath.Join(dir, "data/in")), "xx")
}

func TestEditableInstallImportsTheSnapshot(t *testing.T) {
	t.Parallel()
	s := newSite(t, "", job.Spec{Command: job.Args(".venv/bin/python", "-c", "import pkg, mapped; print(pkg.V, mapped.V)")})
	dir := s.ship(map[string]string{"pyproject.toml": "", "src/pkg/__init__.py": "V = 'submitted'", "lib/mapped.py": "V = 'submitted'"})
	venv := filepath.Join(dir, ".venv")
	if out, err := exec.Command("python3", "-m", "venv", "--without-pip", venv).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	packages, _ := filepath.Glob(filepath.Join(venv, "lib/*/site-packages"))
	write(t, filepath.Join(packages[0], "__editable__.pkg.pth"), filepath.Join(dir, "src")+"\nimport __editable___mapped_finder\n")
	write(t, filepath.Join(packages[0], "__editable___mapped_finder.py"), `
import importlib.util, sys
MAPPING = {"mapped": "`+filepath.Join(dir, "lib/mapped")+`"}
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, MAPPING[name] + ".py") if name in MAPPING else None
sys.meta_path.append(Finder)
`)
	write(t, filepath.Join(dir, "src/pkg/__init__.py"), "V = 'edited'")
	write(t, filepath.Join(dir, "lib/mapped.py"), "V = 'edited'")
	s.plan.Links = map[string]string{".venv": venv}
	s.run(0)
	wantEqual(t, "the output", s.log(1, "main-0"), "submitted submitted\n")
}

func TestResumeCopiesCheckpointsOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, `cd "$STINT_CHECKPOINT_DIR"; cat latest; echo more >> latest; exit 1`, job.Spec{Resume: "earlier"})
	earlier := filepath.Join(s.plan.Site.Root, jobdir.Checkpoints("earlier"))
	write(t, filepath.Join(earlier, "step"), "first\n")
	check(t, os.Symlink(filepath.Join(earlier, "step"), filepath.Join(earlier, "latest")))
	s.start("--attempt", "1").exits(1)
	s.start("--attempt", "2").exits(1)
	wantEqual(t, "the second attempt's checkpoint", s.log(2, "main-0"), "first\nmore\n")
	wantEqual(t, "the earlier job's", read(filepath.Join(earlier, "step")), "first\n")
}

func TestProgramIsSmallAndNamesItsProtocol(t *testing.T) {
	t.Parallel()
	program := filepath.Join(testbin.Dir(t), "stint-agent")
	content := read(program)
	if len(content) > 16e6 || !strings.Contains(content, plan.Protocol) {
		t.Errorf("the agent has %d bytes; it must have at most 16 MB, and hold %q", len(content), plan.Protocol)
	}
	out, err := exec.Command(program, "version").Output()
	check(t, err)
	wantEqual(t, "the version", string(out), "stint-agent protocol 2\n")
}

func TestJobOutlivesALogThatCannotGrow(t *testing.T) {
	t.Parallel()
	s := newSite(t, "head -c 1000000 /dev/zero; exit 4", job.Spec{})
	s.launch(exec.Command("sh", append([]string{"-c", `ulimit -f 100; exec "$@"`, "sh"}, s.command().Args...)...)).exits(4)
	record := s.record(1, "main-0")
	wantVerdict(t, record, "failed/Error/4", false)
	wantIn(t, strings.Join(record.Warnings, "\n"), "missing from the log")
}
