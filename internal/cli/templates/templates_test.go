package templates_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/cli/templates"
	"github.com/stintml/stint/internal/specfile/jobfile"
	"github.com/stintml/stint/job"
)

func TestEveryTemplateIsAValidJob(t *testing.T) {
	covered := map[job.Framework]bool{}
	for _, template := range templates.List() {
		dir := t.TempDir()
		if err := template.Write(dir, false); err != nil {
			t.Fatal(err)
		}
		spec, notices, err := jobfile.Load(filepath.Join(dir, templates.JobFile), jobfile.Options{})
		if err == nil {
			err = spec.Validate()
		}
		if err != nil || len(notices) > 0 || template.Summary == "" || strings.Contains(template.Summary, "name:") {
			t.Errorf("%s (%q): %v, notices %q", template.Name, template.Summary, err, notices)
		}
		covered[spec.Framework] = true
	}
	for _, framework := range job.Frameworks() {
		if !covered[framework] {
			t.Errorf("no template for %s", framework)
		}
	}
}

func TestWriteOverwritesOnlyWhenTold(t *testing.T) {
	template, err := templates.Find("script")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	elsewhere := filepath.Join(t.TempDir(), "mine.py")
	if err := errors.Join(os.WriteFile(elsewhere, []byte("mine"), 0o600), os.Symlink(elsewhere, filepath.Join(dir, "train.py"))); err != nil {
		t.Fatal(err)
	}
	if err := template.Write(dir, false); !errors.Is(err, job.ErrExists) || !strings.Contains(err.Error(), "train.py") {
		t.Fatalf("over an existing file: %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("a refusal left %v", entries)
	}
	if err := template.Write(dir, true); err != nil {
		t.Fatal(err)
	}
	written, _ := os.ReadFile(filepath.Join(dir, "train.py"))
	linked, _ := os.ReadFile(elsewhere)
	if entries, _ := os.ReadDir(dir); len(entries) != 2 || !strings.Contains(string(written), "argparse") || string(linked) != "mine" {
		t.Errorf("after overwriting: files %v, train.py %.20q, the link's target %q", entries, written, linked)
	}
}

func TestFindSuggests(t *testing.T) {
	if _, err := templates.Find("pytroch"); err == nil || !strings.Contains(err.Error(), `did you mean "pytorch"`) {
		t.Errorf("got %v", err)
	}
	if _, err := templates.Find("../starters"); !errors.Is(err, job.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}
