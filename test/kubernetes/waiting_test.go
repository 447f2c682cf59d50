//go:build e2e

package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/testbed/cluster"
)

func TestJobsWaitForKueuesQuotaInOrder(t *testing.T) {
	u := newUser(t, "gpuTypes: {a100: {queue: team}}")
	u.ns.Queue(t, "team", 2)
	admin := userIn(t, u.ns)
	admin.configure(cluster.AdminKubeconfig(t))
	size := []string{"--gpus", "2", "--gpu-type", "a100"}

	first := u.submit(append(size, "--", "sh", "-c", untilTold)...)
	u.says("logs "+first, "ready")
	// Its time limit is shorter than its wait.
	second := u.start(append([]string{"run", "--id", "second", "--timeout", "3s"}, append(size, "--", "echo", "ran")...)...)
	second.prints("nvidia.com/gpu")
	third := u.submit(append(size, "--", "true")...)
	u.says("why second", "it needs 2 GPUs, and jobs in queue team hold 2 GPUs", "2 more needed")
	admin.says("why second -n "+u.ns.Name, "queue team has 2 GPUs in use of a quota of 2 GPUs")
	u.says("why -o json "+third, `"position": 2`)

	var queues []job.Queue
	admin.says("queues -o json -n "+u.ns.Name, `"waiting": 2`)
	admin.decode(&queues, "queues", "-n", u.ns.Name)
	gpus := queues[0].Quotas[len(queues[0].Quotas)-1]
	u.equal(fmt.Sprint(queues[0].Running, " ", gpus.Resource, " ", gpus.Used, *gpus.Limit), "1 gpus 2 2")
	u.contains(u.stint("queues"), "team")

	u.stint("hold", third)
	u.equal(u.get(third).State, job.Held)
	u.stint("priority", "second", "--", "-1")
	u.stint("release", third)
	u.says("why -o json "+third, `"position": 1`)
	u.equal(u.get("second").Priority, -1)
	u.contains(u.fails(1, "hold", first), "running")

	u.tell(first)
	u.equal(second.exits(0).stdout.String(), "ran\n")
	if early, late := u.get(third), u.get("second"); early.State != job.Succeeded || !early.StartedAt.Before(*late.StartedAt) {
		t.Errorf("the job of higher priority is %s and started at %v, the other at %v", early.State, early.StartedAt, late.StartedAt)
	}

	u.contains(u.fails(job.ExitStint, "run", "--queue", "taem", "--", "true"), `no queue "taem"`, "team")
	u.contains(admin.fails(job.ExitStint, "run", "-n", u.ns.Name, "--queue", "team", "--gpus", "3", "--", "true"), "3 GPUs asked, queue team holds at most 2 GPUs")
	huge := u.submit("--queue", "team", "--gpus", "3", "--", "true")
	u.says("why -o json "+huge, `"CannotFit"`, `"permanent": true`, "3 GPUs")
	u.stint("cancel", huge)
	u.fails(job.ExitCancelled, "wait", huge)
}

func TestAPriorityUsesTheClassOfItsValue(t *testing.T) {
	slow(t)
	t.Parallel()
	u := userIn(t, cluster.New(t), "queue: team")
	u.ns.Queue(t, "team", 0)
	low := u.ns.PriorityClass(t, 7301)
	high := u.ns.PriorityClass(t, 7302)
	u.contains(u.stint("run", "--dry-run", "--priority", "7301", "--", "true"), low)
	id := u.submit("--hold", "--priority", "7301", "--", "true")
	workloads := func() string { return u.ns.Kubectl(t, "get", "workloads", "-o", "yaml") }
	u.eventually(workloads, low, "priority: 7301")
	u.stint("priority", id, "7302")
	u.eventually(workloads, high, "priority: 7302")
}

func TestWhyNamesWhatKeepsAPodFromStarting(t *testing.T) {
	u := newUser(t)
	admin := userIn(t, u.ns)
	admin.configure(cluster.AdminKubeconfig(t))
	u.write("image.yaml", "image: localhost/absent:1\ncommand: [\"true\"]\nkubernetes: {imagePullPolicy: Never}\n")
	u.write("mount.yaml", "command: [cat, /etc/app/rate]\nkubernetes: {mounts: [{configMap: settings, path: /etc/app}]}\n")
	image := u.submit("-f", "image.yaml")
	mount := u.submit("-f", "mount.yaml")
	huge := u.submit("--gpus", "4096", "--", "true")

	u.says("why "+image, "localhost/absent:1 cannot be pulled")
	u.says("why "+huge, "Insufficient nvidia.com/gpu")
	admin.says("why -n "+u.ns.Name+" "+huge, "can never fit", "each pod needs 4096 GPUs")
	u.says("why "+mount, `configmap "settings" not found`)

	// The warning stays among the events, and is no longer the cause.
	u.ns.Kubectl(t, "create", "configmap", "settings", "--from-literal=rate=0.1")
	u.equal(u.stint("logs", "-f", mount), "0.1")
	if why := u.stint("why", mount); strings.Contains(why, "not found") {
		t.Errorf("an old warning is given as the cause:\n%s", why)
	}

	u.stint("cancel", image, huge)
	u.fails(job.ExitCancelled, "wait", image)
	u.eventually(func() string { return fmt.Sprint(strings.Contains(u.ns.Kubectl(t, "get", "pods"), "Pending")) }, "false")
	u.stint("rm", image, huge, mount)
}

func TestANamespaceQuotaIsAWaitAndNotAnError(t *testing.T) {
	slow(t)
	u := newUser(t)
	u.ns.Kubectl(t, "create", "quota", "small", "--hard=requests.nvidia.com/gpu=1")
	u.eventually(func() string { return u.ns.Kubectl(t, "get", "quota") }, "0/1")
	u.says("why "+u.submit("--gpus", "2", "--", "true"), "exceeded quota", "requested: requests.nvidia.com/gpu=2")
}

func TestAMisspeltNamespaceIsNotTakenForAnEmptyOne(t *testing.T) {
	t.Parallel()
	u := userIn(t, cluster.New(t))
	const told = `namespaces "nowhere" not found: check -n`
	u.contains(u.fails(1, "ls", "-n", "nowhere"), told)
	u.contains(u.fails(job.ExitStint, "run", "-n", "nowhere", "--", "true"), told)
	u.contains(u.start("doctor", "--on", "cluster", "-n", "nowhere").exits(1).stdout.String(), told)
	u.equal(u.stint("ls", "-o", "json"), "[]\n")
}
