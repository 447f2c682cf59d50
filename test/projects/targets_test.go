//go:build e2e

package projects

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/test/harness/cluster"
)

// target is a user's way to one backend, and the means to disrupt a job there.
type target struct {
	*user
	// flags put a job where it can be preempted, and on a remote target in the conda environment.
	flags []string
	// preempt has the backend's own scheduler give a job's place to another, and then give it back.
	preempt func(r *run)
	// keeps reports whether a file of the job would outlast its node. It is nil where every file does.
	keeps func(r *run, file string) bool
}

func remoteFlags(flags ...string) []string {
	for _, variable := range jobEnv {
		flags = append(flags, "-e", variable)
	}
	return flags
}

// runUrgent runs a job that cannot start beside one that holds the GPUs.
func (u *user) runUrgent(flags ...string) {
	u.Helper()
	u.Stint(slices.Concat([]string{"run", "--rm", "--no-workdir"}, flags, []string{"--", "true"})...)
}

func locally(t *testing.T, project string) target {
	return target{
		user:    newUser(t, project, "backend: local", "slots: 2", "gpus: 1", "preemption: true"),
		flags:   []string{"--gpus", "1"},
		preempt: func(r *run) { r.runUrgent("--gpus", "1", "--priority", "1") },
	}
}

func onSlurm(t *testing.T, project string) target {
	u := newUser(t, project, "backend: slurm", fmt.Sprintf("storage: %q", scratch(t)))
	u.Inherit("SLURM_CONF")
	return target{
		user:  u,
		flags: remoteFlags("--conda", prefix, "--queue", "spot", "--gpus", "2"),
		preempt: func(r *run) {
			status := r.Get(r.id)
			r.runUrgent("--nodes", "2", "--gpus", "2")
			time.Sleep(2 * time.Second)                                           // slurmd refuses a job that starts in the second that it ended
			r.Shell(`scontrol update JobId="$1" StartTime=now`, status.BackendID) // in place of Slurm's two minutes
		},
	}
}

// onKubernetes takes the settings of the target's storage.
func onKubernetes(t *testing.T, project string, ns *cluster.Namespace, storage ...string) target {
	ns.Queue(t, "team", 1)
	settings := []string{"backend: kubernetes", "kubeconfig: " + ns.Kubeconfig, "queue: team"}
	return target{
		user:    newUser(t, project, append(settings, storage...)...),
		flags:   remoteFlags("--image", cluster.Image("projects"), "--gpus", "1"),
		preempt: func(r *run) { r.runUrgent("--image", cluster.Image("busybox"), "--gpus", "1", "--priority", "1") },
	}
}

func onKubernetesWithAClaim(t *testing.T, project string) target {
	ns := cluster.Restricted(t)
	ns.Claim(t, "scratch")
	return onKubernetes(t, project, ns, "storage: pvc://scratch/stint")
}

func onKubernetesWithABucket(t *testing.T, project string) target {
	ns := cluster.Restricted(t)
	on := onKubernetes(t, project, ns, ns.Bucket(t)...)
	on.AllowBucket()
	// The bucket is read directly, since `stint pull` may take a running job's files from its pod.
	store, err := s3.New("s3://"+os.Getenv("STINT_TEST_S3_BUCKET")+"/"+ns.Name, s3.Options{Endpoint: os.Getenv("STINT_TEST_S3_ENDPOINT")})
	on.Check(err)
	on.keeps = func(r *run, file string) bool {
		folders, err := jobdir.Reader{Store: store}.Workspaces(t.Context(), r.id, "")
		r.Check(err)
		return len(folders) > 0 && slices.ContainsFunc(folders[0].Work, func(kept jobdir.File) bool {
			return strings.HasSuffix(kept.Path, "/"+file) && !kept.Incomplete
		})
	}
	return on
}
