//go:build e2e

package frameworks

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func TestElasticPyTorchGoesOnFromItsCheckpoint(t *testing.T) {
	p := slowProject(t)
	p.runTemplate("elastic", "-d", "--conda", conda("pytorch"), "--", "train.py", "--steps", "100000").exits(0)
	p.awaitLog("processes=2", 3)
	p.stint("scale", jobID, "5").exits(1)
	p.stint("scale", jobID, "+1").exits(0)
	log := p.awaitLog("processes=3", 3)
	p.stint("scale", jobID, "-1").exits(0)
	log = p.awaitLog("processes=2", strings.Count(log, "processes=2")+3)

	last, sizes := 0, ""
	for _, match := range regexp.MustCompile(`\[(\S+)\] step=(\d+) loss=\S+ processes=(\d)`).FindAllStringSubmatch(log, -1) {
		// A step can be saved and not printed, as the workers are stopped.
		step, _ := strconv.Atoi(match[2])
		if step <= last || step > last+2 || match[1] != "worker-0" {
			t.Fatalf("%q follows step %d:\n%s", match[0], last, log)
		}
		if last = step; !strings.HasSuffix(sizes, match[3]) {
			sizes += match[3]
		}
	}
	if status := p.status(); sizes != "232" || status.Attempt != 1 {
		t.Errorf("sizes %s in attempt %d, want 232 in attempt 1", sizes, status.Attempt)
	}
}

func TestElasticPyTorchSucceeds(t *testing.T) {
	slowProject(t).runTemplate("elastic", "--conda", conda("pytorch"), "--", "train.py", "--steps", "40").exits(0).prints("[worker-0] weight=3.00")
}

func TestElasticPyTorchGivesUpOnAWorkerThatKeepsFailing(t *testing.T) {
	p := slowProject(t)
	out := p.run("--conda", conda("pytorch"), "--framework", "pytorch", "--nodes", "1:2", "--", "python", "-c", "print('trying'); exit(42)").exits(42)
	if tries := strings.Count(out.stdout, "trying\n"); tries < 4 || tries > 5 {
		t.Errorf("%d tries, want the first and three restarts:\n%s", tries, out.stdout)
	}
}

// No Horovod with Gloo can be installed, so a stand-in for horovodrun joins
// Horovod's own argument parser, host discovery and ssh command.
func TestElasticHorovodDiscoversAndReachesNewHosts(t *testing.T) {
	p := slowProject(t)
	p.write("bin/horovodrun", "#!/bin/sh\nexec python "+p.fixture("elastic_horovodrun.py")+` "$@"`)
	p.run("-d", "--conda", conda("horovod"), "--setup", `chmod +x bin/horovodrun; PATH=$PWD/bin:$PATH`, "--framework", "horovod",
		"--nodes", "2:3", "--procs-per-node", "2", "--", "sh", "-c", `echo "started on node $STINT_RANK"`).exits(0)
	p.awaitLog("processes=4 of 4:6", 1)
	p.stint("scale", jobID, "3").exits(0)
	p.awaitLog("[worker-2] started on node 2", 1)
	p.awaitLog("processes=6 of 4:6", 1)
	p.stint("scale", jobID, "2").exits(0)
	p.awaitLog("processes=4 of 4:6", 2)
}
