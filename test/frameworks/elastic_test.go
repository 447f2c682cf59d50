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

	last := 0
	sizes := ""
	for _, match := range regexp.MustCompile(`\[(\S+)\] step=(\d+) loss=\S+ processes=(\d)`).FindAllStringSubmatch(log, -1) {
		// A step can be saved and not printed, as the workers are stopped.
		step, _ := strconv.Atoi(match[2])
		if step <= last || step > last+2 || match[1] != "worker-0" {
			t.Fatalf("%q follows step %d:\n%s", match[0], last, log)
		}
		last = step
		if !strings.HasSuffix(sizes, match[3]) {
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

// No Horovod with Gloo is published, so the real horovodrun drives workers that only meet.
func TestElasticHorovodTakesBackAHostThatLeft(t *testing.T) {
	p := slowProject(t)
	p.write("bin/horovodrun", "#!/bin/sh\nexec python "+p.fixture("elastic_horovodrun.py")+` "$@"`)
	p.run("-d", "--conda", conda("horovod"), "--setup", `chmod +x bin/horovodrun; PATH=$PWD/bin:$PATH`, "--framework", "horovod",
		"--nodes", "2:3", "--grace", "5s", "--", p.fixture("elastic_horovod_worker.py")).exits(0)
	for times := 1; times <= 2; times++ {
		p.awaitLog("[worker-0] processes=2", times)
		p.stint("scale", jobID, "3").exits(0)
		p.awaitLog("[worker-2] processes=3", times)
		p.awaitLog("[worker-0] processes=3", times)
		p.stint("scale", jobID, "2").exits(0)
	}
}
