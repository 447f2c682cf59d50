//go:build e2e

package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

func TestJobsWaitForKueuesQuotaInOrder(t *testing.T) {
	u := newUser(t, "gpuTypes: {a100: {queue: team}}")
	u.ns.Queue(t, "team", 2)
	admin := userIn(t, u.ns)
	admin.configure(cluster.AdminKubeconfig(t))
	size := []string{"--gpus", "2", "--gpu-type", "a100"}

	first := u.submit(append(size, "--", "sh", "-c", untilTold)...)
	u.Says("logs "+first, "ready")
	// Its time limit is shorter than its wait.
	second := u.Background(append([]string{"run", "--id", "second", "--timeout", "3s"}, append(size, "--", "echo", "ran")...)...)
	second.AwaitOutput("nvidia.com/gpu")
	third := u.submit(append(size, "--", "true")...)
	u.Says("why second", "it needs 2 GPUs, and jobs in queue team hold 2 GPUs", "2 more needed")
	admin.Says("why second -n "+u.ns.Name, "queue team has 2 GPUs in use of a quota of 2 GPUs")
	u.Says("why -o json "+third, `"position": 2`)

	var queues []job.Queue
	admin.Says("queues -o json -n "+u.ns.Name, `"waiting": 2`)
	admin.Decode(&queues, "queues", "-n", u.ns.Name)
	gpus := queues[0].Quotas[len(queues[0].Quotas)-1]
	u.Equal(fmt.Sprint(queues[0].Running, " ", gpus.Resource, " ", gpus.Used, *gpus.Limit), "1 gpus 2 2")
	u.Contains(u.Stint("queues"), "team")

	u.Stint("hold", third)
	u.Equal(u.Get(third).State, job.Held)
	u.Stint("priority", "second", "--", "-1")
	u.Stint("release", third)
	u.Says("why -o json "+third, `"position": 1`, "it needs 2 GPUs")
	u.Equal(u.Get("second").Priority, -1)
	u.Contains(u.Fails(1, "hold", first), "running")

	u.tell(first)
	u.Equal(second.Exits(0).Stdout, "ran\n")
	early := u.Get(third)
	late := u.Get("second")
	if early.State != job.Succeeded || !early.StartedAt.Before(*late.StartedAt) {
		t.Errorf("the job of higher priority is %s and started at %v, the other at %v", early.State, early.StartedAt, late.StartedAt)
	}

	u.Contains(u.Fails(job.ExitStint, "run", "--queue", "taem", "--", "true"), `no queue "taem"`, "team")
	u.Contains(admin.Fails(job.ExitStint, "run", "-n", u.ns.Name, "--queue", "team", "--gpus", "3", "--", "true"), "3 GPUs asked, queue team holds at most 2 GPUs")
	huge := u.submit("--queue", "team", "--gpus", "3", "--", "true")
	u.Says("why -o json "+huge, `"CannotFit"`, `"permanent": true`, "3 GPUs")
	u.Stint("cancel", huge)
	u.Fails(job.ExitCancelled, "wait", huge)
}

func TestAPriorityUsesTheClassOfItsValue(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	u := userIn(t, cluster.New(t), "queue: team")
	u.ns.Queue(t, "team", 0)
	low := u.ns.PriorityClass(t, 7301)
	high := u.ns.PriorityClass(t, 7302)
	u.Contains(u.Stint("run", "--dry-run", "--priority", "7301", "--", "true"), low)
	id := u.submit("--hold", "--priority", "7301", "--", "true")
	workloads := func() string { return u.ns.Kubectl(t, "get", "workloads", "-o", "yaml") }
	u.AwaitText(workloads, low, "priority: 7301")
	u.Stint("priority", id, "7302")
	u.AwaitText(workloads, high, "priority: 7302")
}

func TestWhyNamesWhatKeepsAPodFromStarting(t *testing.T) {
	u := newUser(t)
	admin := userIn(t, u.ns)
	admin.configure(cluster.AdminKubeconfig(t))
	u.Write("image.yaml", "image: localhost/absent:1\ncommand: [\"true\"]\nkubernetes: {imagePullPolicy: Never}\n")
	u.Write("mount.yaml", "command: [cat, /etc/app/rate]\nkubernetes: {mounts: [{configMap: settings, path: /etc/app}]}\n")
	image := u.submit("-f", "image.yaml")
	mount := u.submit("-f", "mount.yaml")
	huge := u.submit("--gpus", "4096", "--", "true")

	u.Says("why "+image, "localhost/absent:1 cannot be pulled")
	u.Says("why "+huge, "Insufficient nvidia.com/gpu")
	admin.Says("why -n "+u.ns.Name+" "+huge, "can never fit", "each pod needs 4096 GPUs")
	u.Says("why "+mount, `configmap "settings" not found`)

	// The warning stays among the events, and is no longer the cause.
	u.ns.Kubectl(t, "create", "configmap", "settings", "--from-literal=rate=0.1")
	u.Equal(u.Stint("logs", "-f", mount), "0.1")
	if why := u.Stint("why", mount); strings.Contains(why, "not found") {
		t.Errorf("an old warning is given as the cause:\n%s", why)
	}

	u.Stint("cancel", image, huge)
	u.Fails(job.ExitCancelled, "wait", image)
	u.Await("no pod to be pending", func() bool { return !strings.Contains(u.ns.Kubectl(t, "get", "pods"), "Pending") })
	u.Stint("rm", image, huge, mount)
}
