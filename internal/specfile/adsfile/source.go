package adsfile

import (
	"cmp"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/job"
)

// layout is where a runtime's source ends up. ADS puts a source inside the
// folder that it runs from, whereas a folder is stint's working directory itself.
type layout struct {
	// folder is the name of a local folder that is the working directory.
	folder string
	// file is the name of any other source in the working directory, unless it is an archive.
	file    string
	archive bool
	// cwd is where the command starts, within the working directory.
	cwd string
	// above means that ADS would start in the parent of folder, so that paths begin with its name.
	above bool
}

// fromCwd returns a path of the ADS file as seen from where the command starts.
func (l layout) fromCwd(p string) string {
	if rest, ok := strings.CutPrefix(path.Clean(p)+"/", l.folder+"/"); ok && l.above {
		return path.Clean(rest)
	}
	return path.Clean(p)
}

// fromTop returns it as seen from the top of the working directory.
func (l layout) fromTop(p string) string {
	if path.IsAbs(p) {
		return p
	}
	return path.Join(l.cwd, l.fromCwd(p))
}

// findLocal looks in the current folder, as ADS does, and then beside the file.
func (c *converter) findLocal(name string) (string, os.FileInfo) {
	for _, dir := range []string{".", c.dir} {
		found, absErr := filepath.Abs(textfile.Resolve(dir, name))
		if info, err := os.Stat(found); err == nil && absErr == nil {
			return found, info
		}
	}
	return "", nil
}

// place has a file or folder put in the working directory, and returns its name there.
func (c *converter) place(at *yaml.Node, source string) (string, error) {
	in := job.Input{Source: source}
	switch in.Scheme() {
	case "http", "https":
		address, err := url.Parse(source)
		if err != nil || strings.Trim(address.Path, "/") == "" {
			return "", c.Errorf(at, "%q is not the URL of a file", source)
		}
		const download = "import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])"
		name := path.Base(address.Path)
		c.addSetup("python3", "-c", download, source, name)
		c.noticef("the job downloads %s as it starts, so it needs a way to the internet", source)
		return name, nil
	case "":
		in.Source, _ = c.findLocal(source)
		if in.Source == "" {
			return "", c.Errorf(at, "%s does not exist, in the current folder or beside this file", source)
		}
	}
	in.Dest = path.Base(in.Source)
	c.spec.Inputs = append(slices.Clip(c.spec.Inputs), in)
	return in.Dest, nil
}

func (c *converter) addSetup(argv ...string) {
	for i, word := range argv {
		argv[i] = shell.Quote(word)
	}
	c.spec.Setup = append(slices.Clip(c.spec.Setup), strings.Join(argv, " "))
}

func (c *converter) source(at *yaml.Node, source, workingDir string) (layout, error) {
	l := layout{cwd: path.Clean(workingDir)}
	if dir, info := c.findLocal(source); info != nil && info.IsDir() {
		c.setWorkdir(dir)
		l.folder = filepath.Base(dir)
		l.above = true
		cwd := l.fromCwd(l.cwd)
		l.above = l.cwd == "."
		l.cwd = cwd
		return l, nil
	}
	c.setWorkdir("")
	name, err := c.place(at, source)
	l.archive = true
	switch {
	case strings.HasSuffix(name, ".zip"):
		c.addSetup("python3", "-m", "zipfile", "-e", "./"+name, ".")
	case strings.HasSuffix(name, ".tar"), strings.HasSuffix(name, ".tar.gz"), strings.HasSuffix(name, ".tgz"):
		c.addSetup("tar", "-xf", "./"+name)
	default:
		l.file = name
		l.archive = false
	}
	return l, err
}

func (c *converter) fromSource(at *yaml.Node, source string, r pythonKeys) error {
	if source == "" {
		return c.Errorf(at, "the runtime needs scriptPathURI")
	}
	l, err := c.source(at, source, r.WorkingDir)
	if err != nil {
		return err
	}
	if l.above {
		c.noticef("the job starts in its copy of %s, not in the folder above it", l.folder)
	}
	return c.run(at, l, r)
}

// run sets what the job runs, and where its output goes.
func (c *converter) run(at *yaml.Node, l layout, r pythonKeys) error {
	r.Entrypoint = cmp.Or(r.Entrypoint, l.file)
	if r.Entrypoint == "" {
		return c.Errorf(at, "the runtime needs an entrypoint: the file to run")
	}
	entry := l.fromCwd(r.Entrypoint)
	var python job.Python
	for _, dir := range r.PythonPath {
		python.Path = append(python.Path, l.fromTop(dir))
	}
	program := []string{entry}
	switch {
	case r.EntryFunction != "":
		python.Function = entry + ":" + r.EntryFunction
		program = nil
	case path.Ext(entry) == ".py":
		program = []string{"python3", entry}
	case path.Ext(entry) == ".sh":
		program = []string{"bash", entry}
	case !strings.Contains(entry, "/"):
		program = []string{"./" + entry}
	}
	c.spec.Command = job.Args(append(program, r.Args...)...)
	if python.Function != "" || len(python.Path) > 0 {
		c.spec.Python = &python
	}
	if l.cwd != "." {
		c.spec.Entrypoint = []string{"sh", "-c", "cd " + shell.Quote("./"+l.cwd) + ` && exec "$@"`, "workingDir"}
	}
	switch {
	case r.OutputDir == "" && r.OutputURI != "":
		c.noticef("outputUri is not used without outputDir, as in ADS; `stint pull` fetches the results")
	case r.OutputDir != "" && r.OutputURI != "":
		c.oci.OutputDir = l.fromTop(r.OutputDir)
		c.oci.OutputURI = r.OutputURI
	}
	return c.conda(at, r.condaKeys)
}
