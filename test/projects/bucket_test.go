//go:build e2e

package projects

import (
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/harness/mirror"
)

// Each pod starts with an empty disk, so all that the second job needs must come from the bucket.
func TestEnvironmentsInABucketOnKubernetes(t *testing.T) {
	t.Parallel()
	b := newBare(t, testdata("workspace"))
	b.AllowBucket()
	ns := cluster.Restricted(t)
	b.mirror = mirror.Start(t, harness.Need(t, "STINT_TEST_HOST"), "")
	b.flags = []string{"--image", cluster.Image("python"), "--deps", "auto"}
	b.configure(append(ns.Bucket(t), "backend: kubernetes", "kubeconfig: "+ns.Kubeconfig, b.mirrorSetting())...)
	b.online("uv lock")

	b.builds("uv.lock", "--", "wordstats", "cats").Prints("saving the environment", "one words: cat")
	b.edit("src/wordstats/cli.py", " words: ", " in all: ")
	b.reuses("--", "wordstats", "mice").Prints("restoring the environment", "one in all: mouse")
	b.Try("prune", "--older-than", "0s", "--force").Exits(0).Prints("cached environments that no job uses")
}
