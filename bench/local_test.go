//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

const manyJobs = 500

func TestLocal(t *testing.T) {
	t.Run("run", localRun)
	t.Run("drain", localDrain)
	t.Run("sweep", localSweep)
	t.Run("ls", localList)
	t.Run("get", localGet)
	t.Run("resubmit", localResubmit)
	t.Run("pass", localPass)
	t.Run("agent", localAgent)
	t.Run("follow", localFollow)
}

// Every queue gets as many slots as stint takes by default.
var localSlots = strconv.Itoa(runtime.NumCPU())

// withProject returns a user with a few Python files, so that a submit has a snapshot to take, as it would in real use.
func withProject(t *testing.T) *harness.User {
	u := harness.NewUser(t)
	u.CopyIn("bench/testdata/project")
	return u
}

func startPueue(t *testing.T) *harness.User {
	u := harness.NewUser(t)
	config := filepath.Join(u.StintHome, "pueue.yml")
	settings := fmt.Sprintf("shared:\n  pueue_directory: %q\n  runtime_directory: %[1]q\n  unix_socket_path: %q\n", u.StintHome, filepath.Join(u.StintHome, "socket"))
	u.Write(config, settings)
	u.Export("PUEUE_CONFIG_PATH=" + config)
	u.Start("pueued").Await("pueued to listen", func() bool { return u.Exec("pueue", "parallel", localSlots).Code == 0 })
	return u
}

func startSpooler(t *testing.T) *harness.User {
	u := harness.NewUser(t)
	u.Export("TS_SOCKET="+filepath.Join(u.StintHome, "socket"), "TMPDIR="+u.StintHome, "TS_SLOTS="+localSlots, "TS_MAXFINISHED=10000")
	u.Must("tsp", "-l")
	t.Cleanup(runs(u, "tsp", "-K"))
	return u
}

func localRun(t *testing.T) {
	u := withProject(t)
	pueue := startPueue(t)
	spooler := startSpooler(t)
	// Apart from pueue, so that its long waits do not leave the others cold.
	ours := medians(31, runs(u, "stint", "run", "--", "true"), func() { spooler.Must("tsp", "-w", spooler.Must("tsp", "true")) })
	theirs := medians(7,
		runs(pueue, "pueue", "add", "--immediate", "--follow", "--", "true"),
		func() {
			pueue.Must("pueue", "wait", pueue.Must("pueue", "add", "--immediate", "--print-task-id", "--", "true"))
		},
	)
	fasterBy(t, 10, ours[0], "pueue at its best", min(theirs[0], theirs[1]))
	note(t, "task-spooler, which keeps nothing on disk: %v", rounded(ours[1]))
	const rounds = 11
	newcomers := make(chan *harness.User, rounds+1)
	for range cap(newcomers) {
		newcomers <- withProject(t)
	}
	cold := medians(rounds, func() { (<-newcomers).Stint("run", "--", "true") })
	note(t, "the first job in a new STINT_HOME: %v", rounded(cold[0]))
}

func localDrain(t *testing.T) {
	u := withProject(t)
	pueue := startPueue(t)
	ours := timed(func() {
		wait := []string{"wait"}
		for range manyJobs {
			wait = append(wait, u.Submit("--", "true"))
		}
		u.Must("stint", wait...)
	})
	if n := len(u.List("--limit", "0", "--state", "succeeded")); n != manyJobs {
		t.Fatalf("%d of %d jobs succeeded", n, manyJobs)
	}
	theirs := timed(func() {
		for range manyJobs {
			pueue.Must("pueue", "add", "--", "true")
		}
		pueue.Must("pueue", "wait", "--quiet")
	})
	fasterBy(t, 8, ours, "pueue", theirs)
}

func localSweep(t *testing.T) {
	u := withProject(t)
	spooler := startSpooler(t)
	values := make([]string, manyJobs)
	for i := range values {
		values[i] = strconv.Itoa(i)
	}
	times := medians(3,
		func() {
			u.Must("stint", "wait", u.Submit("--sweep", "n="+strings.Join(values, ","), "--", "true", "{{n}}"))
		},
		func() {
			last := ""
			for _, n := range values {
				last = spooler.Must("tsp", "true", n)
			}
			spooler.Must("tsp", "-w", last)
		},
	)
	atMost(t, 3, times[0], "task-spooler's 500 jobs", times[1])
}

func withStoredJobs(t *testing.T, count int) *harness.User {
	u := withProject(t)
	u.FillHistory(count)
	if n := len(u.List("--limit", "0", "--state", "succeeded")); n != count {
		t.Fatalf("%d jobs are stored, not %d", n, count)
	}
	return u
}

func localList(t *testing.T) {
	many := withStoredJobs(t, 50_000)
	few := withStoredJobs(t, manyJobs)
	times := medians(31, runs(many, "stint", "ls"), runs(few, "stint", "ls"))
	atMost(t, 2, times[0], "its time with 500 jobs stored in place of 50,000", times[1])
}

func localResubmit(t *testing.T) {
	u := harness.NewUser(t)
	for i := range 20_000 {
		u.Write(fmt.Sprintf("pkg%d/mod%d/f%d.py", i/1000, i/50, i), fmt.Sprintf("value = %d\n", i))
	}
	// Both tools read again a file that is as new as their record of it.
	time.Sleep(3 * time.Second)
	u.Export("GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_SYSTEM="+os.DevNull)
	u.Must("git", "init", "-q")
	u.Must("git", "add", ".")
	u.Must("git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0", "commit", "-q", "-m", "Add files")
	syscall.Sync()
	times := medians(15, runs(u, "stint", "run", "-d", "--hold", "--", "true"), runs(u, "git", "status"))
	atMost(t, 3, times[0], "git status, on 20,000 files", times[1])
}

func localPass(t *testing.T) {
	u := harness.NewUser(t)
	u.Project = testbin.Root(t)
	u.Env = os.Environ() // for Go's caches
	output := u.Must("go", "test", "-run", "^$", "-bench", "^BenchmarkPass$", "./backend/local/internal/scheduler")
	cost := func(waiting int) time.Duration {
		found := regexp.MustCompile(fmt.Sprintf(`BenchmarkPass/%d(?:-\d+)?\s+\d+\s+(\d+)`, waiting)).FindStringSubmatch(output)
		if found == nil {
			t.Fatalf("no figure for %d jobs in:\n%s", waiting, output)
		}
		nanoseconds, _ := strconv.Atoi(found[1])
		return time.Duration(nanoseconds)
	}
	atMost(t, 15, cost(10_000), "a pass with 1,000 waiting jobs in place of 10,000", cost(1000))
}

// sampledGPU answers any query with one row of made-up figures, so nvidia-smi's own cost is not measured.
const sampledGPU = `case $1 in --query-gpu=*) echo "${1#*=}" | sed 's/index/0/; s/uuid/GPU-0/; s/name/Bench/; s/utilization.gpu/50/; s/memory\.[a-z]*/1024/g; s/,/, /g' ;; esac`

func localAgent(t *testing.T) {
	u := withProject(t)
	u.Program("nvidia-smi", sampledGPU)
	u.Export("CUDA_VISIBLE_DEVICES=0")
	id := u.Submit("--gpus", "1", "--", "sh", "-c", `echo "$STINT_TOKEN"; while :; do echo loss=0.5; sleep 1; done`)
	var token string
	u.Await("the job", func() bool {
		token, _, _ = strings.Cut(u.Must("stint", "logs", id), "\n")
		return token != ""
	})
	var agents []int
	for _, p := range proc.WithToken(token) {
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.PID)); strings.HasPrefix(filepath.Base(program), "stint-agent") {
			agents = append(agents, p.PID)
		}
	}
	if len(agents) == 0 {
		t.Fatal("found no agent")
	}
	cpu := func() (total time.Duration) {
		for _, p := range proc.WithToken(token) {
			for _, pid := range agents {
				if p.PID == pid {
					total += p.CPU
				}
			}
		}
		return total
	}
	const span = 30 * time.Second
	before := cpu()
	time.Sleep(span)
	percent := 100 * float64(cpu()-before) / float64(span)
	report(t, percent < 1, "sampling and logging take %.2f%% of a core over %v; target: under 1%%", percent, span)

	// The agent's processes share their program's pages, which count once.
	var private, shared float64
	for _, pid := range agents {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		harness.Check(t, err)
		megabytes := func(field string) float64 {
			kibibytes, _ := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
			return kibibytes * 1024 / 1e6
		}
		private += megabytes("RssAnon")
		shared = max(shared, megabytes("RssFile"))
	}
	report(t, private+shared <= 20, "%.1f MB resident in %d processes, %.1f MB of it the program's file; target: at most 20 MB", private+shared, len(agents), shared)
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}

func localFollow(t *testing.T) {
	u := withProject(t)
	// The peak is read from /proc, since the one that wait(2) gives starts from that of this process.
	peak := func(size int64) (megabytes float64) {
		id := u.Submit("--", "sh", "-c", fmt.Sprintf("yes 'a line of a long training log, as long as most of them are' | head -c %d", size))
		defer u.Must("stint", "rm", id)
		follower := u.Command("stint", "logs", "-f", id)
		var received byteCounter
		follower.Stdout = &received
		harness.Check(t, follower.Start())
		ended := make(chan error)
		go func() { ended <- follower.Wait() }()
		highWater := regexp.MustCompile(`VmHWM:\s*(\d+)`)
		for {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", follower.Process.Pid))
			if found := highWater.FindSubmatch(status); found != nil {
				kibibytes, _ := strconv.ParseFloat(string(found[1]), 64)
				megabytes = kibibytes * 1024 / 1e6
			}
			select {
			case err := <-ended:
				harness.Check(t, err)
				if int64(received) != size {
					t.Fatalf("followed %d of %d bytes", received, size)
				}
				return megabytes
			case <-time.After(10 * time.Millisecond):
			}
		}
	}
	small := peak(100e6)
	large := peak(1e9)
	report(t, large <= 1.25*small, "a 1 GB log is followed in %.1f MB, a 100 MB one in %.1f MB; target: constant (at most 1.25 times)", large, small)
}
