package slurm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// requestFrame matches the start of a request to the agent, and captures its operation.
var requestFrame = regexp.MustCompile(`(?s)\x01\x00.{2,3}\{"op":"(\w+)"`)

// TestTheRequestsOverSSHDoNotGrowWithTheWork uses the real agent, behind an ssh that stays on this
// machine and keeps what it is sent. Slurm's commands are stand-ins that hold each job in the queue.
func TestTheRequestsOverSSHDoNotGrowWithTheWork(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the agent is sent to a Linux host")
	}
	u := harness.NewUser(t)
	sent := filepath.Join(u.Home, "sent")
	u.Program("ssh", `[ "$1" != -G ] && tee /dev/fd/3 3>&1 >>"$HOME/sent" | bash`)
	u.Program("scontrol", `echo ClusterName = test`)
	u.Program("sbatch", `echo 7`)
	u.Program("squeue", `for id in $(ls jobs); do
		for task in $([ "$id" = sweep ] && seq 0 49 || echo N/A); do
			printf '\037\037stint:%s\0377|%s|7|PENDING|main|0|0|0|0|N/A|N/A|N/A|JobHeldUser\n' "$id" "$task"
		done
	done`)
	u.Configure("default: hpc\ntargets: {hpc: {backend: slurm, host: login}}")
	u.Stint("ls") // sends the agent

	requests := func(most int, args ...string) string {
		t.Helper()
		u.Check(os.Remove(sent))
		out := u.Stint(args...)
		data, err := os.ReadFile(sent)
		u.Check(err)
		var got []string
		for _, match := range requestFrame.FindAllSubmatch(data, -1) {
			got = append(got, string(match[1]))
		}
		if len(got) == 0 || len(got) > most {
			t.Errorf("%.40q made the requests %q, want at most %d", strings.Join(args, " "), got, most)
		}
		return out
	}
	// Three go together: scontrol, and the looks for the ID and the bundles. Then come the files, sbatch and Slurm's number.
	const submit = 6
	requests(submit, "run", "-d", "--hold", "--id", "job0", "--no-workdir", "--", "true")
	sweep := []string{"run", "-d", "--hold", "--id", "sweep", "--sweep", "n=0"}
	for i := 1; i < 50; i++ {
		sweep[len(sweep)-1] += "," + strconv.Itoa(i)
	}
	for i := range 5 {
		sweep = append(sweep, "--input", u.Write(filepath.Join(u.Home, fmt.Sprint("input", i)), strconv.Itoa(i)))
	}
	requests(submit, append(sweep, "--", "true", "{{n}}")...)
	for i := range 2 {
		u.Submit("--hold", "--id", fmt.Sprint("job", i+1), "--after", fmt.Sprint("job", i), "--no-workdir", "--", "true")
	}

	// These take 3, 3 and 5. The rest allows for what a slow machine reads again.
	u.Contains(requests(4, "ls"), "50 held", "job2")
	u.Contains(requests(4, "get", "job0"), "held")
	u.Contains(requests(9, "get", "sweep"), "sweep.49")
}
