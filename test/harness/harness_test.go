package harness_test

import (
	"os"
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

func TestAUserHasNothingOfTheCallersAccounts(t *testing.T) {
	for _, name := range []string{"AWS_PROFILE", "AWS_SECRET_ACCESS_KEY", "KUBECONFIG", "DOCKER_HOST", "STINT_HOME"} {
		t.Setenv(name, "of-the-caller")
	}
	harness.NewUser(t).Exec("env").Exits(0).Prints("AWS_EC2_METADATA_DISABLED=true").Omits("of-the-caller")
}

// A check that could not fail would pass every suite, so each is tried on what is false, in a process of its own.
func TestATranscriptFailsAtItsFalseLine(t *testing.T) {
	const variable = "STINT_TEST_TRANSCRIPT"
	if file := os.Getenv(variable); file != "" {
		harness.NewUser(t).RunTranscript(file)
		return
	}
	self, err := os.Executable()
	harness.Check(t, err)
	u := harness.NewUser(t)
	u.Export("STINT_TEST_BIN=" + testbin.Dir(t))
	file := u.Path("false.txtar")
	u.Project = testbin.Root(t)
	for _, line := range []string{
		"stint no-such-command",
		"! stint version",
		"exits 3 true",
		"stdout-is",
		"stdout-is [1,2] more",
		"json length 3",
		"json 2 2",
		"json * '[2 1]'",
	} {
		u.Write(file, "exec echo [1,2]\n"+line+"\n")
		u.With(variable+"="+file).Exec(self, "-test.run", "^"+t.Name()+"$").Exits(1).Prints("false.txtar:2:")
	}
}
