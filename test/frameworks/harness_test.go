//go:build e2e

// Package frameworks runs each framework and runtime, with the real packages, through the stint command.
package frameworks

import (
	"bytes"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

const (
	patience = 8 * time.Minute
	// jobID is that of the job which a project runs.
	jobID = "job"
)

// project is a user's folder, with a stint home of its own.
type project struct {
	*testing.T
	dir, home string
	env       []string
}

func newProject(t *testing.T) *project {
	t.Parallel()
	p := &project{T: t, dir: t.TempDir(), home: t.TempDir()}
	p.env = append(os.Environ(), "STINT_HOME="+p.home, "KUBECONFIG="+os.DevNull, "XDG_CACHE_HOME="+t.TempDir(), "OMP_NUM_THREADS=1")
	t.Cleanup(func() {
		if p.stint("cancel", jobID).code == 0 {
			p.stint("wait", jobID)
		}
	})
	return p
}

// slowProject is for what the short run leaves out.
func slowProject(t *testing.T) *project {
	if testing.Short() {
		t.Skip("not in the short run")
	}
	return newProject(t)
}

func conda(name string) string { return filepath.Join(os.Getenv("STINT_TESTBED"), "conda", name) }

func (p *project) write(name, text string) string {
	p.Helper()
	path := filepath.Join(p.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		p.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		p.Fatal(err)
	}
	return path
}

// tool writes a program, and puts it on the PATH of the project's jobs.
func (p *project) tool(name, text string) {
	p.Helper()
	dir := p.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755); err != nil {
		p.Fatal(err)
	}
	p.onPath(dir)
}

func (p *project) onPath(dir string) {
	var path string
	for _, entry := range p.env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			path = value
		}
	}
	p.env = append(p.env, "PATH="+dir+":"+path)
}

// fixture copies a file from testdata.
func (p *project) fixture(name string) string {
	p.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		p.Fatal(err)
	}
	p.write(name, string(text))
	return name
}

type outcome struct {
	*testing.T
	code           int
	stdout, stderr string
}

func (p *project) exec(argv ...string) outcome {
	p.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = p.dir
	cmd.Env = p.env
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		p.Fatal(err)
	}
	return outcome{p.T, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (p *project) stint(args ...string) outcome {
	p.Helper()
	return p.exec(append([]string{filepath.Join(testbin.Dir(p), "stint")}, args...)...)
}

func (p *project) run(args ...string) outcome {
	p.Helper()
	return p.stint(append([]string{"run", "--id", jobID}, args...)...)
}

// runTemplate runs what `stint init` writes, unchanged.
func (p *project) runTemplate(name string, flags ...string) outcome {
	p.Helper()
	p.stint("init", name).exits(0)
	return p.run(append([]string{"-f", "job.yaml"}, flags...)...)
}

func (o outcome) exits(code int) outcome {
	o.Helper()
	if o.code != code {
		o.Fatalf("exit code %d, want %d\n%s\n%s", o.code, code, o.stdout, o.stderr)
	}
	return o
}

// prints checks the output, of both streams, for each text.
func (o outcome) prints(texts ...string) outcome {
	o.Helper()
	for _, text := range texts {
		if !strings.Contains(o.stdout+o.stderr, text) {
			o.Fatalf("the output lacks %q:\n%s\n%s", text, o.stdout, o.stderr)
		}
	}
	return o
}

func (o outcome) omits(text string) outcome {
	o.Helper()
	if strings.Contains(o.stdout+o.stderr, text) {
		o.Fatalf("the output has %q:\n%s\n%s", text, o.stdout, o.stderr)
	}
	return o
}

func (p *project) status() (status job.Status) {
	p.Helper()
	if err := json.Unmarshal([]byte(p.stint("get", jobID, "-o", "json").exits(0).stdout), &status); err != nil {
		p.Fatal(err)
	}
	return status
}

// result returns a file that the job brought back.
func (p *project) result(name string) string {
	p.Helper()
	text, err := os.ReadFile(filepath.Join(p.dir, "stint-out", jobID, name))
	if err != nil {
		p.Fatal(err)
	}
	return string(text)
}

func (p *project) eventually(what string, done func() bool) {
	p.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.Fatalf("never saw %s:\n%s", what, p.stint("logs", jobID).stdout)
		}
	}
}

// awaitLog waits until the log holds text n times, and returns it.
func (p *project) awaitLog(text string, n int) (log string) {
	p.Helper()
	p.eventually(text, func() bool {
		ended := p.status().State.Final()
		log = p.stint("logs", jobID).stdout
		if ended && strings.Count(log, text) < n {
			p.Fatalf("the job ended before it printed %q:\n%s\n%s", text, log, p.stint("why", jobID).stdout)
		}
		return strings.Count(log, text) >= n
	})
	return log
}

// keptNowhere fails if stint's home holds the secret.
func (p *project) keptNowhere(secret string) {
	p.Helper()
	_ = filepath.WalkDir(p.home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(secret)) {
				p.Errorf("%s holds the secret", path)
			}
		}
		return nil
	})
}

// commandsWith returns the command lines of this machine that hold text.
func commandsWith(text string) (found []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(text)) {
			found = append(found, strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return found
}
