package drivertest

import (
	"os"
	"os/exec"
	"strings"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

func (f *fixture) git(args ...string) string {
	f.Helper()
	cmd := exec.CommandContext(f.ctx, "git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.org"}, args...)...)
	cmd.Dir = f.folder
	cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.Fatalf("git %q: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func commitAsSubmitted(f *fixture) {
	if _, err := exec.LookPath("git"); err != nil {
		f.Skip("this machine has no git")
	}
	f.git("init", "--quiet")
	f.git("add", "--all")
	f.git("commit", "--quiet", "--message=first")
	f.git("tag", "v1")
	f.write("README", "edited\n", 0o644)
	commit := f.git("rev-parse", "HEAD")
	// Not every node has git.
	first := f.run(job.Spec{Command: job.Script(`echo "$STINT_GIT_COMMIT" > commit; echo note > .git/note
grep -q "$STINT_GIT_COMMIT refs/tags/v1" .git/packed-refs
! command -v git >/dev/null || test "$(git rev-parse HEAD) $(git describe --tags --dirty)" = "$STINT_GIT_COMMIT v1-dirty"`)})
	f.wantPull(first, stint.PullOptions{}, map[string]string{"commit": commit + "\n"})

	f.git("commit", "--quiet", "--all", "--message=second")
	again := f.retry(first, false)
	f.wantEnd(again, job.Succeeded, 0)
	f.wantPull(again, stint.PullOptions{}, map[string]string{"commit": commit + "\n"})
}
