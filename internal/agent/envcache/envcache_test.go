package envcache

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// TestMain lets the test program stand in for an agent whose build never ends.
func TestMain(m *testing.M) {
	if cache := os.Getenv("HANG_IN_CACHE"); cache != "" {
		_, err := Get(context.Background(), &launch.Replica{Plan: &plan.Plan{}, JobID: "killed", CacheDir: cache, Log: os.Stderr}, "key", func(dir string) error {
			fmt.Println(dir)
			_, err := os.Stdin.Read(make([]byte, 1))
			return err
		})
		panic(err)
	}
	os.Exit(m.Run())
}

// jobLog takes a job's output, and closes waiting when the job says that it waits.
type jobLog struct {
	strings.Builder
	waiting chan struct{}
}

func (l *jobLog) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "waiting") {
		close(l.waiting)
	}
	return l.Builder.Write(line)
}

func logOf(replica *launch.Replica) *jobLog { return replica.Log.(*jobLog) }

func newCacheDir(t *testing.T) string { return filepath.Join(t.TempDir(), jobdir.CacheDir) }

func newReplica(t *testing.T, cache, id string) *launch.Replica {
	temp := t.TempDir()
	return &launch.Replica{
		Plan: &plan.Plan{}, JobID: id, CacheDir: cache, Log: &jobLog{waiting: make(chan struct{})},
		TempDir: func() (string, error) { return temp, nil },
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fill(dir string) error { return os.WriteFile(filepath.Join(dir, "python"), []byte(dir), 0o755) }

func refuse(string) error { return errors.New("it was built again") }

// get returns an environment that fill has made at its present path.
func get(t *testing.T, replica *launch.Replica, build func(dir string) error) string {
	t.Helper()
	dir, err := Get(t.Context(), replica, "key", build)
	content, _ := os.ReadFile(filepath.Join(dir, "python"))
	if err != nil || string(content) != dir {
		t.Errorf("%s holds %q: %v", dir, content, err)
	}
	return dir
}

func builds(cache string) []string {
	found, _ := filepath.Glob(filepath.Join(cache, "envs", "*-*"))
	return slices.DeleteFunc(found, func(name string) bool { return strings.HasSuffix(name, ".users") })
}

func TestTwentyTrialsBuildOnce(t *testing.T) {
	cache := newCacheDir(t)
	var trials []*launch.Replica
	for i := range 20 {
		trials = append(trials, newReplica(t, cache, job.TrialID("sweep", i)))
	}
	var built atomic.Int32
	var running sync.WaitGroup
	dirs := make([]string, len(trials))
	for i, trial := range trials {
		running.Go(func() {
			dirs[i] = get(t, trial, func(dir string) error {
				if built.Add(1) > 1 {
					return refuse(dir)
				}
				for _, other := range trials {
					if other != trial {
						<-logOf(other).waiting
					}
				}
				return fill(dir)
			})
		})
	}
	running.Wait()
	users, _ := filepath.Glob(dirs[0] + ".users/[^+]*")
	if len(slices.Compact(dirs)) != 1 || len(users) != 1 || filepath.Base(users[0]) != "sweep" {
		t.Errorf("the trials use %q, whose users are %v", dirs, users)
	}
}

func TestAKilledBuildIsNotUsed(t *testing.T) {
	cache := newCacheDir(t)
	agent := exec.Command(os.Args[0])
	agent.Env = []string{"HANG_IN_CACHE=" + cache}
	_, err := agent.StdinPipe()
	check(t, err)
	out, err := agent.StdoutPipe()
	check(t, err)
	check(t, agent.Start())
	unfinished, _ := bufio.NewReader(out).ReadString('\n')

	next := newReplica(t, cache, "next")
	go func() {
		<-logOf(next).waiting
		_ = agent.Process.Kill()
		_ = agent.Wait()
	}()
	if dir := get(t, next, fill); dir+"\n" == unfinished {
		t.Errorf("the killed build in %s was used", dir)
	}
}

func TestAFailedBuildLeavesNothing(t *testing.T) {
	cache := newCacheDir(t)
	failure := errors.New("no such package")
	_, err := Get(t.Context(), newReplica(t, cache, "a"), "key", func(dir string) error { return errors.Join(fill(dir), failure) })
	if !errors.Is(err, failure) || len(builds(cache)) > 0 {
		t.Errorf("got %v, and %q are left", err, builds(cache))
	}
	get(t, newReplica(t, cache, "b"), fill)
}

func TestAWaiterCanBeCancelled(t *testing.T) {
	cache := newCacheDir(t)
	get(t, newReplica(t, cache, "a"), func(dir string) error {
		waiter := newReplica(t, cache, "b")
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			<-logOf(waiter).waiting
			cancel()
		}()
		if _, err := Get(ctx, waiter, "key", refuse); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		return fill(dir)
	})
}

func TestWithoutLocksJobsAgreeOnTheBuildThatFinishedFirst(t *testing.T) {
	cache := newCacheDir(t)
	slow := newReplica(t, cache, "slow")
	var first string
	second := get(t, slow, func(dir string) error {
		e := newEntry(slow, "key")
		check(t, os.Remove(e.path(jobdir.EnvLock(e.key))))
		first = get(t, newReplica(t, cache, "quick"), fill)
		return fill(dir)
	})
	if second != first || len(builds(cache)) != 1 {
		t.Errorf("the jobs use %s and %s, of %q", first, second, builds(cache))
	}
}

func TestAnEnvironmentThatWasDeletedIsBuiltAgain(t *testing.T) {
	cache := newCacheDir(t)
	check(t, os.RemoveAll(get(t, newReplica(t, cache, "a"), fill)))
	get(t, newReplica(t, cache, "b"), fill)
	get(t, newReplica(t, cache, "c"), refuse)
}

func TestABuildThatLostFilesIsNotUsed(t *testing.T) {
	cache := newCacheDir(t)
	_, err := Get(t.Context(), newReplica(t, cache, "a"), "key", func(dir string) error {
		return errors.Join(os.RemoveAll(cache), os.MkdirAll(dir, 0o777))
	})
	if err == nil || len(builds(cache)) > 0 {
		t.Errorf("got %v, and %q are left", err, builds(cache))
	}
}

func TestACacheThatCannotBeWrittenIsPassedOver(t *testing.T) {
	cache := newCacheDir(t)
	check(t, os.WriteFile(cache, nil, 0o644))
	replica := newReplica(t, cache, "a")
	temp, _ := replica.TempDir()
	if dir := get(t, replica, fill); filepath.Dir(dir) != temp || !strings.Contains(logOf(replica).String(), "this attempt only") {
		t.Errorf("it was built in %s, and the log is %q", dir, logOf(replica))
	}
}

func TestABuildWaitsForAPruneThatIsTakingTheDownloads(t *testing.T) {
	replica := newReplica(t, newCacheDir(t), "a")
	c := openCache(replica)
	check(t, c.disk.Put(t.Context(), jobdir.DownloadsPruning, strings.NewReader("")))
	var pruned atomic.Bool
	go func() {
		for os.Remove(c.path(c.userFile(jobdir.DownloadsUsers))) != nil {
		}
		pruned.Store(true)
		os.Remove(c.path(jobdir.DownloadsPruning))
	}()
	get(t, replica, func(dir string) error {
		if _, err := os.Stat(c.path(c.userFile(jobdir.DownloadsUsers))); err != nil || !pruned.Load() {
			t.Errorf("the build began with the downloads unguarded: %v", err)
		}
		return fill(dir)
	})
}

func BenchmarkWarm(b *testing.B) {
	replica := &launch.Replica{Plan: &plan.Plan{}, JobID: "a", CacheDir: filepath.Join(b.TempDir(), jobdir.CacheDir)}
	for b.Loop() {
		if _, err := Get(b.Context(), replica, "key", fill); err != nil {
			b.Fatal(err)
		}
	}
}
