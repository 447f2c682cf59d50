package agent

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/protocol/gitdir"
)

func TestGitTrustsARepositoryOnAVolumeOfAnotherOwner(t *testing.T) {
	top := t.TempDir()
	if err := gitdir.WriteEmpty(top); err != nil {
		t.Fatal(err)
	}
	if !hasGit() || os.Chown(top, os.Geteuid()+1, -1) != nil {
		t.Skip("needs git, and the right to change a file's owner")
	}
	env := map[string]string{"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "me"}
	trustRepository(env, top)
	cmd := exec.Command("sh", "-c", "git status --porcelain && git config user.name")
	cmd.Dir = top
	cmd.Env = envvars.List(env)
	if out, err := cmd.CombinedOutput(); string(out) != "me\n" {
		t.Errorf("git said %q (%v)", out, err)
	}
}
