//go:build e2e

package oci_test

import (
	"path/filepath"
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
	"github.com/stintml/stint/test/oci/standin"
)

const image = "iad.ocir.io/space/train:1"

// The transcripts have the folder that holds the target's bucket as $JOBS_BUCKET. `lose-nodes` kills the nodes of the first run.
func TestTranscripts(t *testing.T) {
	t.Parallel()
	harness.Transcripts(t, "testdata", func(t *testing.T) *harness.User {
		t.Parallel()
		u := newUser(t, true)
		u.Export("JOBS_BUCKET=" + u.cloud.BucketDir(standin.Bucket))
		u.Commands["lose-nodes"] = func(...string) {
			_, runs := u.cloud.Live()
			u.cloud.LoseNodes(runs[0])
		}
		return u.User
	})
}

// user has a stand-in as the default target.
type user struct {
	*harness.User
	cloud *standin.Server
}

// harsh takes the least helpful reading of all that Oracle does not document. The zero Options take the most helpful.
var harsh = standin.Options{Mounts: standin.WriteBack, CancelKills: true, Ranks: standin.EachGroupFromZero, Versioning: true}

func newUser(t *testing.T, execute bool) *user { return newUserWith(t, execute, standin.Options{}) }

func newUserWith(t *testing.T, execute bool, options standin.Options) *user {
	torch := filepath.Join(harness.Conda("pytorch"), "bin")
	notebook := filepath.Join(harness.Conda("notebook"), "bin")
	options.Execute = execute
	options.Entrypoint = []string{"sh", "-c", `echo "the image says $WORD $*"; echo "$WORD" > /mnt/kept/said; exit 3`, "image"}
	options.Environments = map[string]string{"general": notebook, "packs/torch": torch, image: torch}
	u := &user{User: harness.NewUser(t), cloud: standin.Start(t, options)}
	u.OnPath(notebook)
	u.Configure("default: oracle\ntargets:\n  oracle: " + u.cloud.Target("logGroup: "+standin.LogGroup) +
		// A run that fails before its agent starts is followed in OCI Logging for 90 seconds more, if it has a log there.
		"\n  unlogged: " + u.cloud.Target())
	return u
}

// python runs a script of this folder with Oracle's packages, aimed at the stand-in.
func (u *user) python(script string, args ...string) string {
	u.Helper()
	script = filepath.Join(testbin.Root(u), "test", "oci", script)
	return u.Must(harness.Testbed("oci-python", "bin", "python"), append([]string{script, u.cloud.URL, u.cloud.ConfigFile}, args...)...)
}
