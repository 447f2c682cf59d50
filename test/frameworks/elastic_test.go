//go:build e2e

package frameworks

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

func TestElasticPyTorchGoesOnFromItsCheckpoint(t *testing.T) {
	p := slowProject(t)
	p.runTemplate("elastic", "-d", "--conda", harness.Conda("pytorch"), "--", "train.py", "--steps", "100000").Exits(0)
	p.AwaitLog(jobID, "processes=2", 3)
	p.Try("scale", jobID, "5").Exits(1)
	p.Stint("scale", jobID, "+1")
	log := p.AwaitLog(jobID, "processes=3", 3)
	p.Stint("scale", jobID, "-1")
	log = p.AwaitLog(jobID, "processes=2", strings.Count(log, "processes=2")+3)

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
	if status := p.Get(jobID); sizes != "232" || status.Attempt != 1 {
		t.Errorf("sizes %s in attempt %d, want 232 in attempt 1", sizes, status.Attempt)
	}
}

func TestElasticPyTorchSucceeds(t *testing.T) {
	slowProject(t).runTemplate("elastic", "--conda", harness.Conda("pytorch"), "--", "train.py", "--steps", "40").Exits(0).Prints("[worker-0] weight=3.00")
}

func TestElasticPyTorchGivesUpOnAWorkerThatKeepsFailing(t *testing.T) {
	p := slowProject(t)
	out := p.run("--conda", harness.Conda("pytorch"), "--framework", "pytorch", "--nodes", "1:2", "--", "python", "-c", "print('trying'); exit(42)").Exits(42)
	if tries := strings.Count(out.Stdout, "trying\n"); tries < 4 || tries > 5 {
		t.Errorf("%d tries, want the first and three restarts:\n%s", tries, out.Stdout)
	}
}

// No Horovod with Gloo is published, so the real horovodrun drives workers that only meet.
func TestElasticHorovodTakesBackAHostThatLeft(t *testing.T) {
	p := slowProject(t)
	p.Write("bin/horovodrun", "#!/bin/sh\nexec python "+p.fixture("elastic_horovodrun.py")+` "$@"`)
	p.run("-d", "--conda", harness.Conda("horovod"), "--setup", `chmod +x bin/horovodrun; PATH=$PWD/bin:$PATH`, "--framework", "horovod",
		"--nodes", "2:3", "--grace", "5s", "--", p.fixture("elastic_horovod_worker.py")).Exits(0)
	for times := 1; times <= 2; times++ {
		p.AwaitLog(jobID, "[worker-0] processes=2", times)
		p.Stint("scale", jobID, "3")
		p.AwaitLog(jobID, "[worker-2] processes=3", times)
		p.AwaitLog(jobID, "[worker-0] processes=3", times)
		p.Stint("scale", jobID, "2")
	}
}
