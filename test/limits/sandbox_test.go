//go:build !race

// Package limits tries each limit in docs/jobs.md, and the worst input within the limits, on the built programs.
// They run under caps on memory and CPU time, which stop what grows out of hand and measure nothing.
package limits

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// caps apply to stint and to each process that it starts: the scheduler, the agents and the job.
type caps struct {
	memory job.Bytes
	cpu    time.Duration
}

var usual = caps{memory: 1536 * job.MiB, cpu: time.Minute}

const capsVariable = "STINT_TEST_CAPS"

func TestMain(m *testing.M) {
	if text := os.Getenv(capsVariable); text != "" {
		os.Exit(runCapped(text, os.Args[1:]))
	}
	os.Exit(m.Run())
}

// runCapped is a process between a test and stint, since a child's peak memory starts at that of its parent.
// It writes what stint used to descriptor 3.
func runCapped(text string, argv []string) int {
	var memory, seconds uint64
	_, _ = fmt.Sscan(text, &memory, &seconds)
	for resource, most := range map[int]uint64{syscall.RLIMIT_DATA: memory, syscall.RLIMIT_CPU: seconds} {
		if err := syscall.Setrlimit(resource, &syscall.Rlimit{Cur: most, Max: most}); err != nil {
			panic(err)
		}
	}
	syscall.CloseOnExec(3)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		panic(err)
	}
	state := cmd.ProcessState
	fmt.Fprintf(os.NewFile(3, "usage"), "%s, %d MiB, %.2f s of CPU",
		state, state.SysUsage().(*syscall.Rusage).Maxrss>>10, (state.UserTime() + state.SystemTime()).Seconds())
	return state.ExitCode()
}

// targets has a cloud for dry runs, which call no service.
const targets = `targets:
  aws: {backend: aws-batch, region: us-east-1, endpoint: "http://127.0.0.1:1", queue: q, storage: "s3://bucket/stint",
        role: "arn:aws:iam::123456789012:role/train"}
`

const kubeconfig = `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: %q}}]}`

// apiServer knows only what a dry run asks.
var apiServer = sync.OnceValue(func() *httptest.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}`)
	})
	mux.HandleFunc("GET /apis", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"items": [{"metadata": {"name": "batch"}, "versions": [{"version": "v1",
			"resources": [{"resource": "jobs", "responseKind": {"kind": "Job"}}]}]}]}`)
	})
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		object, _ := io.ReadAll(r.Body)
		_, _ = w.Write(object)
	})
	mux.Handle("GET /", http.NotFoundHandler())
	return httptest.NewServer(mux)
})

// sandbox is a user whose commands run under caps.
type sandbox struct {
	*harness.User
	caps  caps
	stdin io.Reader
}

func newSandbox(t *testing.T, c caps) *sandbox {
	s := &sandbox{User: harness.NewUser(t), caps: c}
	s.Patience = 5 * c.cpu
	s.Configure(targets)
	s.Export("KUBECONFIG=" + s.outside("kubeconfig", fmt.Sprintf(kubeconfig, apiServer().URL)))
	return s
}

// outside makes a file that is no part of the snapshot, and returns its path.
func (s *sandbox) outside(name, text string) string {
	return s.Write(filepath.Join(s.StintHome, name), text)
}

// runFile returns the arguments that run a job file.
func (s *sandbox) runFile(text string, flags ...string) []string {
	return append([]string{"run", "-f", s.outside("job.yaml", text)}, flags...)
}

// output keeps the start of a stream and counts the rest.
type output struct {
	start strings.Builder
	size  job.Bytes
}

func (o *output) Write(p []byte) (int, error) {
	o.start.Write(p[:min(len(p), 2000-o.start.Len())])
	o.size += job.Bytes(len(p))
	return len(p), nil
}

func (s *sandbox) stint(args []string) (code int, stdout, stderr *output) {
	s.Helper()
	self, err := os.Executable()
	s.Check(err)
	usage, err := os.Create(filepath.Join(s.StintHome, "usage"))
	s.Check(err)
	defer usage.Close()
	capped := s.With(fmt.Sprintf("%s=%d %.0f", capsVariable, s.caps.memory, s.caps.cpu.Seconds()))
	cmd := capped.Command(self, append([]string{s.StintPath()}, args...)...)
	stdout = &output{}
	stderr = &output{}
	cmd.Stdin = s.stdin
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	cmd.ExtraFiles = []*os.File{usage}
	// The whole group goes, so that a stint that hangs does not outlive the test.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	began := time.Now()
	if err := cmd.Run(); cmd.ProcessState == nil {
		s.Fatal(err)
	}
	used, _ := os.ReadFile(usage.Name())
	s.Logf("%s in %.2f s", used, time.Since(began).Seconds())
	return cmd.ProcessState.ExitCode(), stdout, stderr
}

// A message is for a person to read, however much is wrong.
const longestMessage = 8 * job.KiB

// works returns the size of the output of a command that must succeed.
func (s *sandbox) works(args []string) job.Bytes {
	s.Helper()
	code, stdout, stderr := s.stint(args)
	if code != 0 || stderr.size > 4*longestMessage {
		s.Errorf("exited with %d and said %d bytes:\n%s\n%s", code, stderr.size, &stderr.start, &stdout.start)
	}
	return stdout.size
}

func (s *sandbox) refuses(args []string, words string) {
	s.Helper()
	code, _, stderr := s.stint(args)
	refused := code == 1 || code == job.ExitStint
	if !refused || !strings.Contains(stderr.start.String(), words) || stderr.size > longestMessage {
		s.Errorf("want a short refusal with %q, but exited with %d and said %d bytes:\n%s", words, code, stderr.size, &stderr.start)
	}
	if s.Exists(s.LocalState("jobs")) {
		s.Error("a job was created")
	}
}
