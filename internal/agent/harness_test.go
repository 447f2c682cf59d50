package agent_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/snapshot"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

const patience = 2 * time.Minute

// prelude gives scripts `await NAME`, which waits for [site.open], and `mark NAME`, which is that from inside.
const prelude = `await() { while [ ! -e "$GATES/$1" ]; do sleep 0.02; done; }; mark() { : > "$GATES/$1"; }
`

// site stands where a driver would: it writes a plan, starts the real agent, and reads what that leaves.
type site struct {
	t       *testing.T
	plan    plan.Plan
	private plan.Private
	gates   string
	token   string
}

func newSite(t *testing.T, script string, spec job.Spec) *site {
	t.Helper()
	spec.ID = naming.NewID()
	if script != "" {
		spec.Command = job.Script(prelude + script)
	}
	s := &site{t: t, gates: t.TempDir(), token: naming.NewID(), plan: plan.Plan{Spec: spec, Site: plan.Site{Root: t.TempDir()}}}
	s.private = plan.Private{
		Environ: []string{"PATH=" + os.Getenv("PATH"), "GATES=" + s.gates},
		Secrets: map[string]string{plan.KeySecret: "key of " + spec.ID},
	}
	return s
}

// elsewhere returns the same job on a machine with a disk of its own.
func (s *site) elsewhere() *site {
	other := *s
	other.plan.Site.Root = s.t.TempDir()
	return &other
}

func (s *site) id() string          { return s.plan.Spec.ID }
func (s *site) root() storage.Store { return storage.NewDir(s.plan.Site.Root) }
func (s *site) open(gate string)    { write(s.t, filepath.Join(s.gates, gate), "") }
func (s *site) awaitMark(mark string) {
	s.t.Helper()
	eventually(s.t, "the mark "+mark, func() bool { return exists(filepath.Join(s.gates, mark)) })
}

// pack stores a folder as a bundle, and returns its digest.
func (s *site) pack(store storage.Store, dir string) string {
	s.t.Helper()
	scanned, err := snapshot.Scan(s.t.Context(), dir, snapshot.Options{})
	check(s.t, err)
	var packed bytes.Buffer
	check(s.t, scanned.Pack(s.t.Context(), &packed))
	check(s.t, store.Put(s.t.Context(), jobdir.Bundle(scanned.Digest), &packed))
	return scanned.Digest
}

// ship makes files the job's code, and returns the folder that they came from.
func (s *site) ship(files map[string]string) string {
	dir := s.t.TempDir()
	for name, content := range files {
		write(s.t, filepath.Join(dir, name), content)
	}
	s.plan.Code = job.Code{Digest: s.pack(s.root(), dir), Folder: dir}
	return dir
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	done           chan struct{}
}

// lockedBuffer holds output that a test may read while the process still writes it.
type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (s *site) command(args ...string) *exec.Cmd {
	s.t.Helper()
	dir := s.t.TempDir()
	if s.plan.Site.PrivateFile == "" {
		s.plan.Site.PrivateFile = filepath.Join(dir, "private.json")
		secrets, err := json.Marshal(s.private)
		check(s.t, err)
		write(s.t, s.plan.Site.PrivateFile, string(secrets))
	}
	encoded, err := s.plan.Encode()
	check(s.t, err)
	write(s.t, filepath.Join(dir, "plan.json"), string(encoded))
	return exec.Command(filepath.Join(testbin.Dir(s.t), "stint-agent"),
		append([]string{"run", "--plan", filepath.Join(dir, "plan.json"), "--token", s.token}, args...)...)
}

func (s *site) start(args ...string) *process { return s.launch(s.command(args...)) }

func (s *site) launch(cmd *exec.Cmd) *process {
	s.t.Helper()
	p := &process{t: s.t, cmd: cmd, done: make(chan struct{})}
	cmd.Stdout = &p.stdout
	cmd.Stderr = &p.stderr
	check(s.t, cmd.Start())
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
	}()
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = proc.KillWithToken(context.Background(), s.token)
		<-p.done
	})
	return p
}

func (s *site) startRank(rank int, args ...string) *process {
	return s.start(append([]string{"--rank", strconv.Itoa(rank)}, args...)...)
}

// startAll starts every replica, rank 0 last.
func (s *site) startAll(args ...string) []*process {
	agents := make([]*process, len(s.plan.Spec.Slots()))
	for rank := len(agents) - 1; rank >= 0; rank-- {
		agents[rank] = s.startRank(rank, args...)
	}
	return agents
}

// run runs a job of one replica, and returns its record of the first attempt.
func (s *site) run(wantCode int, args ...string) *jobdir.Record {
	s.t.Helper()
	s.start(args...).exits(wantCode)
	return s.record(1, "main-0")
}

func (p *process) exits(want int) {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%v did not exit", p.cmd.Args)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != want {
		p.t.Fatalf("%v exited with %d, want %d\n%s", p.cmd.Args[4:], got, want, &p.stderr)
	}
}

func allExit(agents []*process, want int) {
	for _, p := range agents {
		p.t.Helper()
		p.exits(want)
	}
}

func (p *process) signal(sig syscall.Signal) { check(p.t, p.cmd.Process.Signal(sig)) }

// inner returns the process that the guard started.
func (p *process) inner() proc.Info { return proc.Descendants(p.cmd.Process.Pid)[0] }

// vanish ends an agent as the loss of its machine would, with no time to clean up.
func (p *process) vanish() {
	p.signal(syscall.SIGSTOP)
	check(p.t, p.inner().ID().Signal(syscall.SIGSTOP))
	check(p.t, proc.KillTree(p.t.Context(), p.cmd.Process.Pid))
	p.signal(syscall.SIGKILL)
	p.exits(-1)
}

func (s *site) record(attempt int, replica string) *jobdir.Record {
	s.t.Helper()
	return recordIn(s.t, s.root(), s.id(), attempt, replica)
}

func recordIn(t *testing.T, store storage.Store, id string, attempt int, replica string) *jobdir.Record {
	t.Helper()
	record, err := jobdir.ReadRecord(t.Context(), store, id, attempt, replica)
	if record == nil {
		t.Fatalf("attempt %d of %s has no record: %v", attempt, replica, err)
	}
	return record
}

func (s *site) awaitRecord(attempt int, replica string, wanted func(*jobdir.Record) bool) (record *jobdir.Record) {
	s.t.Helper()
	eventually(s.t, "the record of "+replica, func() bool {
		record, _ = jobdir.ReadRecord(s.t.Context(), s.root(), s.id(), attempt, replica)
		return record != nil && wanted(record)
	})
	return record
}

func isRunning(r *jobdir.Record) bool { return r.State == job.Running }
func isFinal(r *jobdir.Record) bool   { return r.State.Final() }

func (s *site) path(attempt int, replica string, names ...string) string {
	return filepath.Join(s.plan.Site.Root, jobdir.Replica(s.id(), attempt, replica), filepath.Join(names...))
}

func (s *site) log(attempt int, replica string) string {
	return read(s.path(attempt, replica, jobdir.LogFile))
}

// workPath returns a path in the working directory that an attempt made for rank 0.
func (s *site) workPath(since int, name string) string {
	folder := jobdir.Workspace{Job: s.id(), Replica: "main-0", Since: since}
	return filepath.Join(s.plan.Site.Root, folder.Name(), jobdir.WorkDirFor(s.plan.Code.Folder), name)
}

func (s *site) results(store storage.Store, attempt int) map[string]string {
	s.t.Helper()
	files, err := jobdir.Reader{Store: store}.AttemptResults(s.t.Context(), s.id(), attempt)
	check(s.t, err)
	contents := map[string]string{}
	for _, file := range files {
		data, err := storage.ReadFile(s.t.Context(), store, file.Key)
		check(s.t, err)
		contents[file.Path] = string(data)
	}
	return contents
}

func (s *site) address(replica string) control.Address {
	return control.Address{Root: s.plan.Site.Root, Job: s.id(), Replica: replica}
}

func (s *site) dial(replica string) (conn net.Conn) {
	s.t.Helper()
	eventually(s.t, "the control socket", func() bool {
		conn, _ = control.Dial(s.t.Context(), s.address(replica))
		return conn != nil
	})
	return conn
}

func (s *site) leavesNoProcess() {
	s.t.Helper()
	if left := proc.WithToken(s.token); len(left) > 0 {
		s.t.Errorf("processes are left: %+v", left)
	}
}

// conclusion is how a replica or an attempt ended, as STATE/REASON/CODE.
func conclusion(state job.State, reason job.Reason, code *int) string {
	text := string(state) + "/" + string(reason) + "/"
	if code != nil {
		text += strconv.Itoa(*code)
	}
	return text
}

func wantReplica(t *testing.T, r *jobdir.Record, want string) {
	t.Helper()
	if got := conclusion(r.State, r.Reason, r.ExitCode); !matches(got, want) {
		t.Errorf("%s ended as %s (%s), want %s", r.Name, got, r.Message, want)
	}
}

func wantVerdict(t *testing.T, r *jobdir.Record, want string, again bool) {
	t.Helper()
	v := r.Verdict
	if v == nil {
		t.Fatalf("%s has no verdict: %+v", r.Name, r)
	}
	if got := conclusion(v.State, v.Reason, v.ExitCode); !matches(got, want) || v.Again != again {
		t.Errorf("attempt %d ended as %s (%s), again %v; want %s, again %v", v.Number, got, v.Message, v.Again, want, again)
	}
}

func matches(got, want string) bool {
	prefix, anyCode := strings.CutSuffix(want, "*")
	return got == want || anyCode && strings.HasPrefix(got, prefix)
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, name, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(name), 0o777))
	check(t, os.WriteFile(name, []byte(content), 0o777))
}

func read(name string) string {
	data, _ := os.ReadFile(name)
	return string(data)
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

func duration(d time.Duration) *job.Duration { return new(job.Duration(d)) }
