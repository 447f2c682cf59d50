package local

import (
	"cmp"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// Without --force, no sequence of what jobs, their machine and their user may do loses the last content
// of a file that a job wrote, or changes the user's folder outside stint-out.
//
// STINT_TEST_SEEDS is the number of sequences. The same seed always gives the same one.
func TestNoSequenceLosesWorkOrChangesTheUsersFolder(t *testing.T) {
	t.Parallel()
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv("STINT_TEST_SEEDS"), "20"))
	if err != nil {
		t.Fatalf("STINT_TEST_SEEDS: %v", err)
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			s := newSequence(t, seed)
			for range 60 {
				s.step()
				s.checkUsersFolder()
			}
			s.finish()
			s.checkUsersFolder()
		})
	}
}

// obeys runs each line that the test writes to its pipe, and reports the line's exit code.
const obeys = `me=$SHARED/$STINT_JOB_ID-$STINT_ATTEMPT
mkfifo "$me.pipe" && exec 3<>"$me.pipe"
while read -r line <&3; do eval "$line"; echo $? >>"$me.codes"; done &
printf '%s\n%s\n' "$STINT_TOKEN" $! >>"$me"; wait $!`

// sequence is one user's session. At most one job or sweep runs at a time, beside any number that have ended.
type sequence struct {
	*machine
	random  *rand.Rand
	before  harness.Folder
	history []string
	// jobs are those that have not been removed, the oldest first.
	jobs []*submission
	// serial numbers the jobs and the contents.
	serial int
}

// submission is a job or a sweep.
type submission struct {
	id      string
	retries int
	fresh   bool
	// disrupted says that it was preempted, or lost an agent.
	disrupted bool
	// attached gives the outcome of the `run --rm` that waits for it, if there is one.
	attached chan harness.Result
	workers  []*worker
}

// worker is a job, or one trial of a sweep.
type worker struct {
	*files
	id string
	// folder is what the paths of a trial's pulled files hold.
	folder            string
	attempt, failures int
	commands          int
	ended             bool
}

func (w *worker) attemptName() string { return fmt.Sprint(w.id, "-", w.attempt) }

func (j *submission) running() []*worker {
	return slices.DeleteFunc(slices.Clone(j.workers), func(w *worker) bool { return w.ended })
}

func newSequence(t *testing.T, seed int) *sequence {
	s := &sequence{machine: newMachine(t, "slots: 4, cpus: 2, preemption: true"), random: rand.New(rand.NewPCG(uint64(seed), 0))}
	above := s.Project
	s.Project = filepath.Join(above, "project")
	for name, content := range usersFiles {
		s.Write(name, content)
	}
	s.before = harness.ReadFolder(t, above)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("STINT_TEST_SEEDS=%d go test ./test/local -run '%s$' repeats this sequence:\n%s", seed+1, t.Name(), strings.Join(s.history, "\n"))
		}
	})
	return s
}

func (s *sequence) note(format string, args ...any) {
	s.history = append(s.history, fmt.Sprintf(format, args...))
}

func (s *sequence) noteOutcome(what string, r harness.Result) {
	s.note("%s  # exit %d %s", what, r.Code, strings.Join(strings.Fields(r.Stderr), " "))
}

// types runs stint as the user.
func (s *sequence) types(args ...string) harness.Result {
	r := s.Try(args...)
	s.noteOutcome("stint "+strings.Join(args, " "), r)
	return r
}

func (s *sequence) succeeds(args ...string) {
	s.Helper()
	if r := s.types(args...); r.Code != 0 {
		s.Fatalf("stint %q exited with %d: %s", args, r.Code, r.Stderr)
	}
}

func (s *sequence) step() {
	if len(s.jobs) == 0 {
		s.submitOne()
		return
	}
	newest := s.jobs[len(s.jobs)-1]
	running := newest.running()
	switch n := s.random.IntN(100); {
	case n < 25:
		s.pullOrRemove(pick(s.random, s.jobs))
	case len(running) == 0 && n < 65:
		s.pullOrRemove(newest)
	case len(running) == 0:
		s.submitOne()
	case n < 80:
		s.changeAFile(pick(s.random, running))
	case n < 86:
		s.exit(newest, pick(s.random, running), 1)
	case n < 90:
		s.preempt(newest)
	case n < 94:
		s.killAgent(newest, pick(s.random, running))
	case n < 99:
		s.exit(newest, pick(s.random, running), 0)
	default:
		s.cancel(newest)
	}
}

func (s *sequence) submitOne() {
	s.serial++
	j := &submission{id: fmt.Sprint("job", s.serial), retries: s.random.IntN(3), fresh: s.random.IntN(4) == 0}
	args := []string{"run", "--id", j.id, "--cpus", "1", "--retries", strconv.Itoa(j.retries), "--set", "retry.backoff=1ms"}
	if j.fresh {
		args = append(args, "--set", "retry.fresh=true")
	}
	if s.random.IntN(3) == 0 {
		args = append(args, "--sweep", "n=0,1", "-e", "N={{n}}")
		for n := range 2 {
			j.workers = append(j.workers, &worker{files: newFiles(), id: job.TrialID(j.id, n), folder: fmt.Sprint("trial-", n, "/")})
		}
	} else {
		j.workers = []*worker{{files: newFiles(), id: j.id}}
	}
	mode := pick(s.random, []string{"-d", "-d", "--rm"})
	s.note("stint %s %s -- ...", strings.Join(args, " "), mode)
	args = append(args, mode, "--", "sh", "-c", obeys)
	if mode == "-d" {
		s.Stint(args...)
	} else {
		j.attached = make(chan harness.Result, 1)
		go func() { j.attached <- s.Try(args...) }()
	}
	s.jobs = append(s.jobs, j)
	for _, w := range j.workers {
		s.awaitNextAttempt(j, w)
	}
}

func (s *sequence) awaitNextAttempt(j *submission, w *worker) {
	if j.fresh {
		w.startAfresh()
	}
	w.attempt++
	w.commands = 0
	s.Await(fmt.Sprint("attempt ", w.attempt, " of ", w.id), func() bool {
		if len(j.attached) > 0 {
			s.Fatalf("run --rm ended early: %s", (<-j.attached).Stderr)
		}
		return len(s.lines(w.attemptName())) == 2
	})
}

// send has a worker run a shell command.
func (s *sequence) send(w *worker, command string) {
	s.note("%s, attempt %d: %s", w.id, w.attempt, command)
	pipe, err := os.OpenFile(filepath.Join(s.shared, w.attemptName()+".pipe"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
	s.Check(err)
	defer pipe.Close()
	_, err = fmt.Fprintln(pipe, command)
	s.Check(err)
}

func (s *sequence) changeAFile(w *worker) {
	s.serial++
	s.send(w, w.change(s.random, fmt.Sprintf("made%04d", s.serial)))
	w.commands++
	if code := s.awaitLines(w.attemptName()+".codes", w.commands)[w.commands-1]; code != "0" {
		s.Fatalf("the folder of %s is not as the job left it:\n%s", w.id, s.Stint("logs", w.id))
	}
}

func (s *sequence) exit(j *submission, w *worker, code int) {
	s.send(w, fmt.Sprint("exit ", code))
	w.failures += code
	s.afterAttempt(j, w, code != 0 && w.failures <= j.retries)
}

func (s *sequence) killAgent(j *submission, w *worker) {
	s.note("the agent of %s is killed", w.id)
	agents, _ := s.agentsOf(w.attemptName())
	s.killAtOnce(agents)
	j.disrupted = true
	s.afterAttempt(j, w, j.retries > 0)
}

// preempt runs a job that needs the whole machine.
func (s *sequence) preempt(j *submission) {
	s.succeeds("run", "--rm", "--no-workdir", "--cpus", "2", "--priority", "1", "--", "true")
	j.disrupted = true
	for _, w := range j.running() {
		s.awaitNextAttempt(j, w)
	}
}

func (s *sequence) cancel(j *submission) {
	s.succeeds("cancel", j.id)
	for _, w := range j.running() {
		s.afterAttempt(j, w, false)
	}
}

func (s *sequence) afterAttempt(j *submission, w *worker, again bool) {
	if again {
		s.awaitNextAttempt(j, w)
		return
	}
	w.ended = true
	if j.attached == nil || len(j.running()) > 0 {
		s.Try("wait", w.id)
		return
	}
	r := <-j.attached
	s.noteOutcome("run --rm ends", r)
	s.checkRemoved()
	if slices.Contains(s.jobs, j) && !j.isSafeRefusal(r) {
		s.Fatalf("run --rm left %s", j.id)
	}
}

// pullOrRemove lets the partial pulls fail, since there may be nothing for them to fetch.
func (s *sequence) pullOrRemove(j *submission) {
	id := pick(s.random, []string{j.id, pick(s.random, j.workers).id})
	switch n := s.random.IntN(10); {
	case n < 3:
		s.pull(j, id)
	case n < 4:
		s.types("pull", id, "--only", pick(s.random, []string{"*.pt", "out/**", "data/**"}))
	case n < 5:
		s.types("pull", id, "--checkpoint")
	case n < 6:
		s.pull(j, id, "--all")
	case n < 8:
		s.remove(j)
	default:
		s.succeeds("prune", "--older-than", "0")
		s.checkRemoved()
	}
}

// pull must succeed, in another folder if need be.
func (s *sequence) pull(j *submission, args ...string) {
	switch r := s.types(append([]string{"pull"}, args...)...); {
	case j.isSafeRefusal(r):
		s.serial++
		s.succeeds("pull", j.id, "--all", "--to", fmt.Sprint("stint-out/", j.id, "/again-", s.serial))
	case r.Code != 0:
		s.Fatalf("stint pull %q exited with %d: %s", args, r.Code, r.Stderr)
	}
}

// isSafeRefusal recognises the two cases in which a pull keeps its own earlier copy and asks for another folder.
// The job has made a file where a checkpoint was pulled to, or a fresh attempt has followed
// a disrupted one, whose missing file may have gone with its node.
func (j *submission) isSafeRefusal(r harness.Result) bool {
	mayBeTheLast := j.fresh && j.disrupted && strings.Contains(r.Stderr, "it may be the last of that version")
	return r.Code != 0 && (mayBeTheLast || onlyCheckpoints.MatchString(r.Stderr))
}

var onlyCheckpoints = regexp.MustCompile(`differ from the job's \(((trial-\d/)?checkpoints/last\.pt(, )?)+\)`)

// finish shows that what was not removed can still be pulled, and that stint then lets it go.
func (s *sequence) finish() {
	for _, j := range slices.Clone(s.jobs) {
		if len(j.running()) > 0 {
			s.cancel(j)
		}
	}
	for _, j := range slices.Clone(s.jobs) {
		s.pull(j, j.id, "--all")
		if s.remove(j); slices.Contains(s.jobs, j) {
			s.Fatalf("after a pull of everything, %s is said to hold more", j.id)
		}
	}
}

// remove is `rm` by a user who says no if it would ask. With no terminal it does not ask, so they look at `get`.
func (s *sequence) remove(j *submission) {
	if status := s.Get(j.id); status.Unpulled || !status.State.Final() {
		s.note("stint rm %s  # declined", j.id)
		return
	}
	s.succeeds("rm", j.id)
	s.checkRemoved()
}

// checkRemoved checks that the user has the work of each job that stint no longer lists.
func (s *sequence) checkRemoved() {
	listed := s.List("--limit", "0")
	s.jobs = slices.DeleteFunc(s.jobs, func(j *submission) bool {
		if slices.ContainsFunc(listed, func(status job.Status) bool { return status.ID == j.id }) {
			return false
		}
		for _, w := range j.workers {
			pulled := s.pulled(j, w)
			for _, written := range w.written() {
				if !pulled[file{path.Base(written.path), written.content}] {
					s.Fatalf("%s is gone, and stint-out lacks its %s with %q", w.id, written.path, written.content)
				}
			}
		}
		return true
	})
}

// pulled returns a worker's files in stint-out, by the last element of their paths.
func (s *sequence) pulled(j *submission, w *worker) map[file]bool {
	found := map[file]bool{}
	root := os.DirFS(filepath.Join(s.Project, "stint-out", j.id))
	_ = fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(name, w.folder) {
			content, err := fs.ReadFile(root, name)
			s.Check(err)
			found[file{entry.Name(), string(content)}] = true
		}
		return nil
	})
	return found
}

func (s *sequence) checkUsersFolder() {
	if changes := s.before.Changes(s); len(changes) > 0 {
		s.Fatalf("in the user's folder: %s", strings.Join(changes, ", "))
	}
}
