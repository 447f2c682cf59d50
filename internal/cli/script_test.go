package cli_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/stintml/stint/test/harness/testbin"
)

// TestScripts runs the built command through the transcripts in testdata.
func TestScripts(t *testing.T) {
	bin := testbin.Dir(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			home := filepath.Join(env.WorkDir, ".tmp", "home")
			env.Setenv("STINT_HOME", home)
			env.Setenv("KUBECONFIG", filepath.Join(home, "none"))
			env.Setenv("SLURM_CONF", os.DevNull)
			env.Setenv("DOCKER_HOST", "unix://"+filepath.Join(home, "none"))
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			env.Setenv("EXAMPLES", filepath.Join(testbin.Root(t), "examples"))
			env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Defer(func() { stopJobs(filepath.Join(bin, "stint"), env.Vars) })
			if err := os.MkdirAll(home, 0o700); err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(home, "config.yaml"), []byte("targets:\n  local: {backend: local, slots: 4, gpus: 0}\n"), 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "keep": keep, "await": await},
	})
}

// stopJobs leaves no job running after a script that failed half way.
func stopJobs(stint string, env []string) {
	run := func(args ...string) string {
		cmd := exec.CommandContext(context.Background(), stint, append(args, "--on", "local")...)
		cmd.Env = env
		out, _ := cmd.Output()
		return string(out)
	}
	for _, row := range strings.Split(run("ls", "--state", "queued,held,starting,running"), "\n")[1:] {
		if id, _, ok := strings.Cut(row, " "); ok {
			run("rm", id)
		}
	}
}

// exits CODE PROGRAM ARGS... runs a program that must exit with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	var failure *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &failure) {
		code = failure.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// keep NAME puts the last command's output in a variable.
func keep(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

// await TEXT PROGRAM ARGS... runs a program until its output holds the text.
func await(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && strings.Contains(ts.ReadFile("stdout"), args[0]) {
			return
		}
	}
	ts.Fatalf("never printed %q", args[0])
}
