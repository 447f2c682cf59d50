// Package manual runs the commands that the tutorial shows.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness/testbin"
)

// Tutorial selects what to run.
type Tutorial struct {
	// Sections are headings of docs/tutorial.md, in the order to run them.
	Sections []string
	// Replace holds pairs of a text in the tutorial, such as an example's host, and what stands for it here.
	Replace []string
	// Env is added to an environment with a STINT_HOME of its own and no kubeconfig.
	Env []string
}

// RunTutorial runs the sections as one script in a folder that holds the quickstart, and returns all that it printed.
func RunTutorial(t *testing.T, tutorial Tutorial) string {
	t.Helper()
	root := testbin.Root(t)
	folder := t.TempDir()
	home := t.TempDir()
	page, err := os.ReadFile(filepath.Join(root, "docs", "tutorial.md"))
	if err != nil {
		t.Fatal(err)
	}
	script := `cp "$1" .` + "\n"
	for _, title := range tutorial.Sections {
		_, section, ok := strings.Cut(string(page), "\n## "+title+"\n")
		if !ok {
			t.Fatalf("the tutorial has no section %q", title)
		}
		section, _, _ = strings.Cut(section, "\n## ")
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
			script += strings.NewReplacer(tutorial.Replace...).Replace(block[1])
		}
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script, "sh", filepath.Join(root, "examples", "quickstart", "train.py"))
	cmd.Dir = folder
	cmd.Env = append(os.Environ(), "STINT_HOME="+home, "KUBECONFIG="+filepath.Join(home, "none"), "SLURM_CONF="+os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true", "PATH="+testbin.Dir(t)+string(os.PathListSeparator)+os.Getenv("PATH"))
	cmd.Env = append(cmd.Env, tutorial.Env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}
