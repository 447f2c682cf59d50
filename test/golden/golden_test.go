// Package golden compares the whole request that each backend renders with a reviewed copy.
//
// A case is testdata/BACKEND/NAME.yaml: a job file, or a backend's own manifest, with a comment
// that starts with "# stint run" and gives its flags. The built program runs it with --dry-run,
// on a target of testdata/config.yaml, and NAME.golden holds what it printed.
//
// After a change to a request that you meant, run this and review the difference:
//
//	go test ./test/golden -update
package golden

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/diff"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var commandLine = regexp.MustCompile(`(?m)^# stint run (.*)$`)

func TestRenderedRequests(t *testing.T) {
	cases, err := filepath.Glob("testdata/*/*.yaml")
	must(t, err)
	if len(cases) == 0 {
		t.Fatal("testdata holds no cases")
	}
	site := newSite(t)
	for _, file := range cases {
		base := strings.TrimSuffix(file, ".yaml")
		t.Run(strings.TrimPrefix(base, "testdata/"), func(t *testing.T) {
			t.Parallel()
			got := dryRun(t, site, file)
			golden := base + ".golden"
			if *update {
				must(t, os.WriteFile(golden, got, 0o644))
			}
			want, err := os.ReadFile(golden)
			must(t, err)
			if !bytes.Equal(got, want) {
				t.Errorf("the request has changed; if you meant that, run `go test ./test/golden -update`\n%s", diff.Diff(golden, want, "rendered", got))
			}
		})
	}
}

// dryRun returns the notices and the request of a case, in the form of a golden file.
func dryRun(t *testing.T, site *site, file string) []byte {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	line := commandLine.FindSubmatch(text)
	if line == nil {
		t.Fatalf("%s has no line that starts with \"# stint run\"", file)
	}
	user := site.newUser(t)
	jobFile := filepath.Join(user.root, "job.yaml")
	must(t, os.WriteFile(jobFile, text, 0o644))

	args := []string{"run", "--dry-run", "-o", "json", "-f", jobFile}
	args = append(args, strings.Fields(string(line[1]))...)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), site.stint, args...)
	cmd.Dir = user.project
	cmd.Env = user.environ
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("stint run %s: %v\n%s", line[1], err, &stderr)
	}

	var out strings.Builder
	for notice := range strings.Lines(stderr.String()) {
		out.WriteString("# " + notice)
	}
	out.WriteString(readable(t, stdout.Bytes()))
	got := steady(strings.ReplaceAll(out.String(), user.root, "/TMP"))
	if strings.Contains(got, secretValue) {
		t.Fatalf("the dry run shows a secret's value:\n%s", got)
	}
	return []byte(got)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
