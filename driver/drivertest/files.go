package drivertest

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func snapshotAsSubmitted(f *fixture) {
	f.write(".gitignore", "*.json\n!config.json\n/sets/\n", 0o644)
	f.write("config.json", "config\n", 0o644)
	f.write("private.json", "ignored\n", 0o644)
	f.write("sets/train.csv", "rows\n", 0o644)
	f.write("src/model.txt", "as submitted\n", 0o644)
	f.write("run", "#!/bin/sh -e\ncat link config.json in/train.csv\ntest -L link\ntest ! -e private.json\ntest ! -e sets\n", 0o755)
	f.check(os.Symlink("src/model.txt", filepath.Join(f.folder, "link")))

	held := f.has(driver.Hold)
	j := f.submit(job.Spec{Command: job.Args("./run"), Hold: held, Inputs: []job.Input{{Source: filepath.Join(f.folder, "sets"), Dest: "in"}}})
	f.write("src/model.txt", "edited later\n", 0o644)
	if held {
		if state := f.status(j).State; state != job.Held {
			f.Errorf("the job is %s, want held", state)
		}
		f.check(j.Release(f.ctx))
	}
	f.wantEnd(j, job.Succeeded, 0)
	f.wantLog(j, "as submitted\nconfig\nrows\n")
	f.wantPull(j, stint.PullOptions{}, nil)
}

func resultsOfAFailure(f *fixture) {
	f.write("src/settings.txt", "old\n", 0o644)
	f.write("out/.keep", "", 0o644)
	j := f.submit(job.Spec{Command: job.Script(`echo new > src/settings.txt
mkdir -p 'out/deep er' __pycache__; seq 50000 > 'out/deep er/a b+c%20.bin'; : > out/empty; echo x > __pycache__/m.pyc
printf '#!/bin/sh\n' > tool; chmod +x tool; exit 3`)})
	f.wantEnd(j, job.Failed, 3)
	if !f.status(j).Unpulled {
		f.Error("results that were never pulled are not marked so")
	}
	f.wantPull(j, stint.PullOptions{Only: []string{"src"}}, map[string]string{"src/settings.txt": "new\n"})

	// A pull that meets a differing file leaves it, and so does not count as done.
	dir := f.TempDir()
	f.check(os.WriteFile(filepath.Join(dir, "tool"), []byte("mine"), 0o644))
	_, err := j.Pull(f.ctx, dir, stint.PullOptions{})
	f.wantError(err, job.ErrExists, "pulling over a file that differs")
	mine, err := os.ReadFile(filepath.Join(dir, "tool"))
	f.check(err)
	f.wantText("the user's own file", string(mine), "mine")

	dir, files := f.pull(j, stint.PullOptions{})
	const big = "out/deep er/a b+c%20.bin"
	if !strings.HasSuffix(files[big], "\n49999\n50000\n") || len(files[big]) != 288894 {
		f.Errorf("%s has %d bytes, want 288894", big, len(files[big]))
	}
	f.wantFiles(files, map[string]string{"src/settings.txt": "new\n", big: files[big], "out/empty": "", "tool": "#!/bin/sh\n"})
	if info, err := os.Stat(filepath.Join(dir, "tool")); err != nil || info.Mode()&0o100 == 0 {
		f.Errorf("an executable result came back as %v (%v)", info, err)
	}
	if f.status(j).Unpulled {
		f.Error("results that were pulled are not marked so")
	}
}

func keep(f *fixture) {
	script := job.Script("mkdir -p out/a; echo 1 > out/a/model.pt; echo 2 > scratch")
	j := f.submit(job.Spec{Command: script, Keep: []string{"*.pt"}})
	missed := f.submit(job.Spec{Command: script, Keep: []string{"out/**", "*.onnx"}})
	f.wantEnd(j, job.Succeeded, 0)
	f.wantPull(j, stint.PullOptions{}, map[string]string{"out/a/model.pt": "1\n"})

	status := f.wantEnd(missed, job.Succeeded, 0)
	if warnings := strings.Join(status.Warnings, "\n"); !strings.Contains(warnings, "*.onnx") || strings.Contains(warnings, "out/**") {
		f.Errorf("the warnings are %q, want one that *.onnx matched nothing", warnings)
	}
	f.wantPull(missed, stint.PullOptions{}, map[string]string{"out/a/model.pt": "1\n", "scratch": "2\n"})
}

func resumeAndRetry(f *fixture) {
	f.write("code.txt", "first\n", 0o644)
	spec := job.Spec{Command: job.Script(`cat code.txt; echo step >> "$STINT_CHECKPOINT_DIR/steps"; wc -l < "$STINT_CHECKPOINT_DIR/steps" | tr -d ' '`)}
	first := f.run(spec)
	f.write("code.txt", "second\n", 0o644)

	again := f.retry(first, false)
	spec.Resume = first.ID()
	if f.supports(driver.Resume, spec) {
		resumed := f.run(spec)
		f.wantLog(resumed, "second\n2\n")
		f.wantPull(first, stint.PullOptions{Checkpoints: true}, map[string]string{"steps": "step\n"})
	}
	f.wantEnd(again, job.Succeeded, 0)
	f.wantLog(again, "first\n1\n")
}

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
	first := f.run(spec)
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
	j := f.run(spec)
	localOnly := ""
	if f.has(driver.SameMachine) {
		localOnly = "./.env\n./other.yaml\n"
	}
	f.wantLog(j, "from a file\nsettings\n"+localOnly)
}
