package cli_test

import (
	"os"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// TestScripts runs the built command through the transcripts in testdata.
func TestScripts(t *testing.T) {
	harness.Transcripts(t, "testdata", func(t *testing.T) *harness.User {
		t.Parallel()
		u := harness.NewUser(t)
		u.Configure("targets:\n  local: {backend: local, slots: 4, gpus: 0}\n")
		u.Check(os.Mkdir(u.Path(".tmp"), 0o755))
		return u
	})
}
