//go:build e2e

package projects

import (
	"testing"

	"github.com/stintml/stint/test/harness/cluster"
)

func TestDownloadsLastOnKubernetesWithAClaim(t *testing.T) {
	t.Parallel()
	on := onKubernetesWithAClaim(t, "downloads")
	for _, downloads := range []string{"2", "0"} {
		on.Try("run", "--rm", "--image", cluster.Image("projects"), "--", "python", "fetch.py").
			Exits(0).Prints("layers=7 bias=1.0 downloads=" + downloads + " token=False")
	}
}

func TestDownloadsInTheWorkingDirectoryAreNoResultsLocally(t *testing.T) {
	t.Parallel()
	u := newUser(t, "downloads", "backend: local")
	// Only the job's own Python knows where this script points the caches.
	u.Try("run", "--id", "fetch", "--", "sh", "-c", "unset HF_HUB_CACHE HF_HUB_OFFLINE; HF_HOME=out TORCH_HOME=. python fetch.py && echo >out/model").
		Exits(0).Prints("downloads=2", "1 file (")
	if env := u.Get("fetch").Environment; env == nil || env.Packages["huggingface-hub"] == "" || env.Packages["torch"] == "" {
		t.Errorf("the record is %+v", env)
	}
}
