//go:build e2e

// Package frameworks runs each framework and runtime, with the real packages, through the stint command.
package frameworks

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

// jobID is that of the job which a project runs.
const jobID = "job"

// The transcripts have the folder of run.sh's conda environments as $CONDA. They have these commands too:
//
//	fixture NAME        copy a file from testdata
//	image [SETTING...]  make a busybox image with settings as in a Dockerfile, and put its name in $IMAGE
//	await-no-container  wait until no container of that image is left
func TestTranscripts(t *testing.T) {
	t.Parallel()
	harness.Transcripts(t, "testdata", func(t *testing.T) *harness.User {
		p := newProject(t)
		p.Export("CONDA=" + harness.Conda(""))
		p.Commands["fixture"] = func(args ...string) { p.fixture(args[0]) }
		var image string
		p.Commands["image"] = func(settings ...string) {
			image = p.image(p.rootFS(), settings...)
			p.Export("IMAGE=" + image)
		}
		p.Commands["await-no-container"] = func(...string) { p.awaitNoContainer(image) }
		return p.User
	})
}

// project is a user who runs one job on this machine.
type project struct{ *harness.User }

func newProject(t *testing.T) *project {
	t.Parallel()
	p := &project{harness.NewUser(t)}
	p.Patience = 8 * time.Minute
	p.Export("OMP_NUM_THREADS=1")
	return p
}

// slowProject is for what the short run leaves out.
func slowProject(t *testing.T) *project {
	harness.Slow(t)
	return newProject(t)
}

// fixture copies a file from testdata, and returns its name.
func (p *project) fixture(name string) string {
	p.Helper()
	p.Write(name, p.Read(testbin.Root(p), "test", "frameworks", "testdata", name))
	return name
}

func (p *project) run(args ...string) harness.Result {
	p.Helper()
	return p.Try(append([]string{"run", "--id", jobID}, args...)...)
}

// runTemplate runs what `stint init` writes, unchanged.
func (p *project) runTemplate(name string, flags ...string) harness.Result {
	p.Helper()
	p.Stint("init", name)
	return p.run(append([]string{"-f", "job.yaml"}, flags...)...)
}

// result returns a file that the job brought back.
func (p *project) result(name string) string {
	p.Helper()
	return p.Read("stint-out", jobID, name)
}

// commandsWith returns the command lines of this machine that hold text.
func commandsWith(text string) (found []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(text)) {
			found = append(found, strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return found
}
