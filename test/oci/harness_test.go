//go:build e2e

package oci_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness/testbin"
	"github.com/stintml/stint/test/oci/standin"
)

const image = "iad.ocir.io/space/train:1"

func testbed(parts ...string) string {
	return filepath.Join(append([]string{os.Getenv("STINT_TESTBED")}, parts...)...)
}

// user is someone with a folder, and a stand-in as the default target.
type user struct {
	*testing.T
	cloud     *standin.Server
	home, dir string
}

func newUser(t *testing.T, execute bool) *user {
	torch := testbed("conda", "pytorch", "bin")
	u := &user{T: t, home: t.TempDir(), dir: t.TempDir(), cloud: standin.Start(t, standin.Options{
		Execute: execute, Environments: map[string]string{"general": testbed("conda", "notebook", "bin"), "packs/torch": torch, image: torch},
	})}
	u.write(filepath.Join(u.home, "config.yaml"), "default: oracle\ntargets:\n  oracle: "+u.cloud.Target("logGroup: "+standin.LogGroup)+
		// A run that fails before its agent starts is followed in OCI Logging for 90 seconds more, if it has a log there.
		"\n  unlogged: "+u.cloud.Target())
	return u
}

func (u *user) check(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u *user) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(u.dir, name)
}

func (u *user) write(name, text string) {
	u.Helper()
	u.check(os.MkdirAll(filepath.Dir(u.path(name)), 0o755))
	u.check(os.WriteFile(u.path(name), []byte(text), 0o644))
}

func (u *user) read(name string) string {
	u.Helper()
	text, err := os.ReadFile(u.path(name))
	u.check(err)
	return string(text)
}

// exec runs a program that must exit with code.
func (u *user) exec(code int, program string, args ...string) (stdout, stderr string) {
	u.Helper()
	ctx, cancel := context.WithTimeout(u.Context(), 10*time.Minute)
	defer cancel()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = u.dir
	cmd.Stdout = &out
	cmd.Stderr = &errOut
	cmd.Env = []string{"PATH=" + testbed("conda", "notebook", "bin") + ":" + os.Getenv("PATH"), "HOME=" + u.home, "STINT_HOME=" + u.home}
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		u.Fatalf("%s %q: %v, want exit code %d\n%s\n%s", filepath.Base(program), args, err, code, out.String(), errOut.String())
	}
	return out.String(), errOut.String()
}

func (u *user) stint(code int, args ...string) (stdout, stderr string) {
	u.Helper()
	return u.exec(code, filepath.Join(testbin.Dir(u), "stint"), args...)
}

// python runs a script of this folder with Oracle's packages, aimed at the stand-in.
func (u *user) python(script string, args ...string) string {
	u.Helper()
	script = filepath.Join(testbin.Root(u), "test", "oci", script)
	stdout, _ := u.exec(0, testbed("oci-python", "bin", "python"), append([]string{script, u.cloud.URL, u.cloud.ConfigFile}, args...)...)
	return stdout
}

func (u *user) wantIn(text string, words ...string) {
	u.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			u.Errorf("%q is not in:\n%s", word, text)
		}
	}
}

func (u *user) await(what string, done func() bool) {
	u.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.Fatalf("timed out waiting for %s", what)
		}
	}
}

func (u *user) awaitOutput(id, text string) {
	u.Helper()
	u.await(fmt.Sprintf("%s to print %q", id, text), func() bool {
		log, _ := u.stint(0, "logs", id)
		return strings.Contains(log, text)
	})
}
