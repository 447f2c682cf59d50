// Package harness is how every suite and benchmark uses the built stint programs.
//
// A test makes a [User], who has a home, a configuration and a project folder that no other test sees. It runs
// commands as that user, and waits for things with [Eventually]. A test that is only commands and checks on their
// output is a transcript: see [Transcripts]. A suite embeds User in a type that adds what its backend needs.
package harness

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/test/harness/testbin"
)

// User is one person at a shell. Their commands reach no cluster, container engine or cloud account that the test
// has not given them. When the test ends, their processes and local jobs are stopped.
type User struct {
	*testing.T
	// Home is $HOME, and StintHome is $STINT_HOME.
	Home, StintHome string
	// Project is the working directory of commands. It starts empty.
	Project string
	// Bin is the folder that [User.Program] writes to. It starts as the first on PATH.
	Bin string
	// Env is the whole environment of commands. The last entry for a variable counts.
	Env []string
	// Patience is how long a wait may last. A command may take twice as long.
	Patience time.Duration
	// Commands are what a suite adds to the language of its transcripts. A transcript sees what they export.
	Commands map[string]func(args ...string)
}

// NewUser returns a user with no configuration, whose only target is this machine.
func NewUser(t *testing.T) *User {
	u := &User{
		T: t, Home: t.TempDir(), StintHome: t.TempDir(), Project: t.TempDir(), Bin: t.TempDir(),
		Patience: Patience, Commands: map[string]func(...string){},
	}
	u.Env = []string{
		"HOME=" + u.Home,
		"STINT_HOME=" + u.StintHome,
		"KUBECONFIG=" + filepath.Join(u.Home, "no-kubeconfig"),
		"DOCKER_HOST=unix://" + filepath.Join(u.Home, "no-docker"),
		"SLURM_CONF=" + os.DevNull,
		"AWS_ACCESS_KEY_ID=dummy-key",
		"AWS_SECRET_ACCESS_KEY=dummy-secret",
		"AWS_EC2_METADATA_DISABLED=true",
	}
	u.Inherit("PATH")
	u.OnPath(u.Bin)
	t.Cleanup(u.StopLocalJobs)
	return u
}

// Configure replaces config.yaml.
func (u *User) Configure(text string) {
	u.Helper()
	u.Write(filepath.Join(u.StintHome, "config.yaml"), text)
}

// Export sets variables, each written as NAME=VALUE, for the user's later commands.
func (u *User) Export(variables ...string) { u.Env = append(slices.Clip(u.Env), variables...) }

// With returns the same user in a shell that has more variables.
func (u *User) With(variables ...string) *User {
	other := *u
	other.Export(variables...)
	return &other
}

// Inherit exports those of the named variables that the test's own process has.
func (u *User) Inherit(names ...string) {
	for _, name := range names {
		if value, ok := os.LookupEnv(name); ok {
			u.Export(name + "=" + value)
		}
	}
}

// AllowDownloads passes on the proxies and certificates that pip, uv and conda need to fetch packages.
func (u *User) AllowDownloads() {
	u.Inherit("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
		"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
}

// AllowBucket passes on the keys of the S3 server that test/testbed/s3.sh started.
func (u *User) AllowBucket() {
	u.Helper()
	Need(u, "STINT_TEST_S3_ENDPOINT") // without that server, the keys could be those of a real account
	u.Inherit("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION")
}

// OnPath puts a folder first on PATH.
func (u *User) OnPath(dir string) {
	for _, variable := range slices.Backward(u.Env) {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			u.Export("PATH=" + dir + string(os.PathListSeparator) + path)
			return
		}
	}
	u.Export("PATH=" + dir)
}

// Program puts a shell script in [User.Bin].
func (u *User) Program(name, script string) {
	u.Helper()
	// Another process writes the file. A fork in this one could inherit it open, and then it could not be run.
	u.Must("/bin/sh", "-c", `printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0"`, filepath.Join(u.Bin, name), script)
}

// Path joins names. The result is in the project unless the first name is absolute.
func (u *User) Path(names ...string) string {
	path := filepath.Join(names...)
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(u.Project, path)
}

// Write makes a file and its folders, and returns its path. A job that reads the file never sees half of it.
func (u *User) Write(name, text string) string {
	u.Helper()
	path := u.Path(name)
	u.Check(os.MkdirAll(filepath.Dir(path), 0o755))
	u.Check(os.WriteFile(path+".new", []byte(text), 0o644))
	u.Check(os.Rename(path+".new", path))
	return path
}

// Read returns the text of a file, which must exist.
func (u *User) Read(names ...string) string {
	u.Helper()
	text, err := os.ReadFile(u.Path(names...))
	u.Check(err)
	return string(text)
}

// Exists reports whether there is a file or folder.
func (u *User) Exists(names ...string) bool {
	_, err := os.Stat(u.Path(names...))
	return err == nil
}

// CopyIn copies what a folder of the source tree holds, such as examples/pytorch, into the project.
func (u *User) CopyIn(dir string) {
	u.Helper()
	u.Check(os.CopyFS(u.Project, os.DirFS(filepath.Join(testbin.Root(u), dir))))
}

// WantNotStored checks that no file in STINT_HOME holds the secret.
func (u *User) WantNotStored(secret string) {
	u.Helper()
	// Files come and go meanwhile, so one that cannot be read is passed over.
	_ = filepath.WalkDir(u.StintHome, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			if strings.Contains(string(data), secret) {
				u.Errorf("%s holds %q", path, secret)
			}
		}
		return nil
	})
}

// NewClient opens the SDK on the user's STINT_HOME. It runs in the test's process, and so has that one's environment.
func (u *User) NewClient(t *testing.T, backends ...driver.Backend) *stint.Client {
	t.Helper()
	client, err := stint.New(stint.Options{Home: u.StintHome, BinDir: testbin.Dir(t), Backends: backends})
	Check(t, err)
	return client
}

// Client is [User.NewClient] for a client that is closed when the test ends.
func (u *User) Client(backends ...driver.Backend) *stint.Client {
	u.Helper()
	client := u.NewClient(u.T, backends...)
	u.Cleanup(func() { u.Check(client.Close()) })
	return client
}
