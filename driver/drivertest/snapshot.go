package drivertest

import (
	"os"
	"path/filepath"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func timesAsSubmitted(f *fixture) {
	touch := func(newer, older string) {
		for _, dir := range []string{"src", "sets"} {
			f.check(os.Chtimes(filepath.Join(f.folder, dir, newer), time.Time{}, time.Unix(2e8, 0)))
			f.check(os.Chtimes(filepath.Join(f.folder, dir, older), time.Time{}, time.Unix(1e8, 0)))
		}
	}
	for _, name := range []string{"src/a", "src/b", "sets/a", "sets/b"} {
		f.write(name, "the same\n", 0o644)
	}
	spec := job.Spec{Command: job.Script("ls -t src; ls -t in/"), Inputs: []job.Input{{Source: filepath.Join(f.folder, "sets"), Dest: "in"}}}
	touch("a", "b")
	first := f.submit(spec)
	f.wantEnd(first, job.Succeeded, 0)
	touch("b", "a")
	second := f.submit(spec)
	again := f.retry(first, false)

	f.wantEnd(second, job.Succeeded, 0)
	f.wantLog(second, "b\na\nb\na\n")
	f.wantText("the digest after a touch", f.status(second).Code.Digest, f.status(first).Code.Digest)
	f.wantEnd(again, job.Succeeded, 0)
	want := "a\nb\na\nb\n"
	if f.has(driver.SameMachine) {
		want = "a\nb\nb\na\n" // its input is the original
	}
	f.wantLog(again, want)
}

func secretsStayOutOfTheSnapshot(f *fixture) {
	f.write("conf/secrets.env", "TOKEN=from a file\n", 0o600)
	f.write("conf/settings", "", 0o644)
	f.write(".env", "KEY=1\n", 0o600)
	f.write("other.yaml", "notify: {webhook: http://127.0.0.1:1/hunter2}\n", 0o644)
	f.write("src/run.sh", `echo "$TOKEN"; ls conf; find . -name .env; find . -name other.yaml`, 0o644)
	spec := job.Spec{
		Command:     job.Args("sh", filepath.Join(f.folder, "src/run.sh")),
		SecretFiles: []string{filepath.Join(f.folder, "conf/secrets.env")},
	}
	j := f.submit(spec)
	f.wantEnd(j, job.Succeeded, 0)
	localOnly := ""
	if f.has(driver.SameMachine) {
		localOnly = "./.env\n./other.yaml\n"
	}
	f.wantLog(j, "from a file\nsettings\n"+localOnly)
}
