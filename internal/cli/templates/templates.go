// Package templates holds what `stint init` writes. A template is a folder under
// starters/ with a job.yaml, whose first line is a comment that describes it.
package templates

import (
	"embed"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

//go:embed all:starters
var starters embed.FS

const (
	// JobFile is the file that every template has.
	JobFile = "job.yaml"
	// Default is the template that is only a job file.
	Default = "basic"
)

// Template describes one template.
type Template struct {
	Name    string   `json:"name"`
	Summary string   `json:"summary"`
	Files   []string `json:"files"`
}

// List returns the templates by name.
func List() []Template {
	entries, _ := starters.ReadDir("starters") // What is embedded can be read.
	list := make([]Template, len(entries))
	for i, entry := range entries {
		t := Template{Name: entry.Name()}
		root := path.Join("starters", t.Name)
		_ = fs.WalkDir(starters, root, func(name string, d fs.DirEntry, _ error) error {
			if d.Name() == "__pycache__" {
				return fs.SkipDir
			}
			if !d.IsDir() {
				t.Files = append(t.Files, strings.TrimPrefix(name, root+"/"))
			}
			return nil
		})
		first, _, _ := strings.Cut(string(t.read(JobFile)), "\n")
		t.Summary = strings.TrimPrefix(first, "# ")
		list[i] = t
	}
	return list
}

// Find returns the template of a name.
func Find(name string) (Template, error) {
	var names []string
	for _, t := range List() {
		if t.Name == name {
			return t, nil
		}
		names = append(names, t.Name)
	}
	if near := strictyaml.Suggest(name, names); near != "" {
		return Template{}, job.Errorf(job.ErrNotFound, "unknown template %q (did you mean %q?)", name, near)
	}
	return Template{}, job.Errorf(job.ErrNotFound, "unknown template %q: use one of %s", name, strings.Join(names, ", "))
}

func (t Template) read(file string) []byte {
	data, _ := starters.ReadFile(path.Join("starters", t.Name, file))
	return data
}

// Write puts the template's files in dir. Unless overwrite is set, it writes
// nothing if one of them is there already, and returns [job.ErrExists].
func (t Template) Write(dir string, overwrite bool) error {
	var existing []string
	for _, file := range t.Files {
		info, err := os.Lstat(filepath.Join(dir, file))
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case info.IsDir():
			return job.Errorf(job.ErrInvalid, "%s is a folder, and the template has a file of that name: choose another place with --dir", filepath.Join(dir, file))
		default:
			existing = append(existing, file)
		}
	}
	if len(existing) > 0 && !overwrite {
		return job.Errorf(job.ErrExists, "would overwrite %s: choose another place with --dir, or add --force", strings.Join(existing, ", "))
	}
	// All are written before any takes its name, so that a full disk changes nothing.
	staged := make([]string, 0, len(t.Files))
	defer func() {
		for _, name := range staged {
			os.Remove(name)
		}
	}()
	for _, file := range t.Files {
		name := filepath.Join(dir, file) + ".stint-init"
		if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			return err
		}
		f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return err
		}
		staged = append(staged, name)
		_, err = f.Write(t.read(file))
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	for i, name := range staged {
		if err := os.Rename(name, filepath.Join(dir, t.Files[i])); err != nil {
			return err
		}
	}
	return nil
}
