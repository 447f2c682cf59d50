package adsfile

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/job"
)

// runtimeKeys are those of every type of runtime.
type runtimeKeys struct {
	Args                    []string   `json:"args"`
	Env                     *yaml.Node `json:"env"`
	MaximumRuntimeInMinutes int32      `json:"maximumRuntimeInMinutes"`
	tagKeys
}

// condaKeys are those of the runtimes that run in a conda pack.
type condaKeys struct {
	runtimeKeys
	Conda struct {
		Type   string `json:"type"`
		Slug   string `json:"slug"`
		URI    string `json:"uri"`
		Region string `json:"region"`
	} `json:"conda"`
	Entrypoint string `json:"entrypoint"`
}

// pythonKeys are those that the python and gitPython runtimes share.
type pythonKeys struct {
	condaKeys
	EntryFunction string   `json:"entryFunction"`
	PythonPath    []string `json:"pythonPath"`
	WorkingDir    string   `json:"workingDir"`
	OutputDir     string   `json:"outputDir"`
	OutputURI     string   `json:"outputUri"`
}

func (c *converter) job(n *yaml.Node) error {
	var j struct {
		ID             string  `json:"id"`
		Name           string  `json:"name"`
		Infrastructure section `json:"infrastructure"`
		Runtime        section `json:"runtime"`
	}
	if err := c.decode(n, &j); err != nil {
		return err
	}
	if err := c.infrastructure(n, j.Infrastructure); err != nil {
		return err
	}
	convert, known := map[string]func(*yaml.Node, section) error{
		"container": c.container, "script": c.script, "python": c.python, "notebook": c.notebook, "gitpython": c.gitPython,
	}[strings.ToLower(j.Runtime.Type)]
	if !known {
		return c.Errorf(n, "the runtime is of type %q, and stint reads container, script, python, notebook and gitPython: for several nodes, write a stint job file with nodes and framework", j.Runtime.Type)
	}
	if err := convert(n, j.Runtime); err != nil {
		return err
	}
	c.spec.Name = expandName(cmp.Or(j.Name, c.spec.Name), c.spec.Env)
	if j.ID != "" {
		c.noticef("id is not used, so this makes a new job; --set oci.job=OCID starts a further run of an existing one")
	}
	c.noticeOCIOnly()
	return nil
}

// expandName replaces each $NAME in a job's name from env, unless one of them is not there.
func expandName(name string, env map[string]string) string {
	// More would be refused as a name anyway.
	const longest = 1024
	if len(name) > longest {
		return name
	}
	complete := true
	expanded := os.Expand(name, func(key string) string {
		value, ok := env[key]
		complete = complete && ok
		return value[:min(len(value), longest)]
	})
	if !complete || expanded == "" {
		return name
	}
	return expanded
}

func (c *converter) runtime(r runtimeKeys) error {
	env, err := c.env(r.Env)
	c.spec.Env = merge.Maps(c.spec.Env, env)
	if r.MaximumRuntimeInMinutes > 0 {
		const century = 100 * 365 * 24 * 60
		c.spec.Timeout = job.Duration(time.Duration(min(r.MaximumRuntimeInMinutes, century)) * time.Minute)
	}
	c.tags(r.tagKeys)
	return err
}

func (c *converter) conda(at *yaml.Node, r condaKeys) error {
	pack := r.Conda
	switch {
	case pack.Type == "service" && pack.Slug != "":
		c.oci.Conda = pack.Slug
	case pack.Type == "published" && strings.HasPrefix(pack.URI, "oci://"):
		c.oci.Conda = pack.URI
		c.oci.CondaRegion = pack.Region
	case pack.Type+pack.Slug+pack.URI != "":
		return c.Errorf(at, "conda needs type: service with a slug, or type: published with an oci:// uri")
	}
	return c.runtime(r.runtimeKeys)
}

func (c *converter) container(parent *yaml.Node, s section) error {
	var r struct {
		runtimeKeys
		Image            string     `json:"image"`
		Entrypoint       *yaml.Node `json:"entrypoint"`
		Cmd              *yaml.Node `json:"cmd"`
		ImageDigest      string     `json:"imageDigest"`
		ImageSignatureID string     `json:"imageSignatureId"`
		ScriptPathURI    string     `json:"scriptPathURI"`
		Replicas         int        `json:"replicas"`
	}
	if err := c.open(parent, "runtime", s, &r); err != nil {
		return err
	}
	entrypoint, entrypointErr := c.commaList("entrypoint", r.Entrypoint)
	cmd, cmdErr := c.commaList("cmd", r.Cmd)
	err := cmp.Or(entrypointErr, cmdErr, c.runtime(r.runtimeKeys))
	switch {
	case err != nil:
		return err
	case r.Image == "":
		return c.Errorf(s.Spec, "a container runtime needs an image")
	case len(entrypoint) > 0:
	case len(cmd) == 0 || strings.HasPrefix(cmd[0], "-"):
		c.oci.ImageEntrypoint = true
	default:
		c.noticef("cmd is run as the whole command: --set oci.imageEntrypoint=true gives it to the image's own ENTRYPOINT")
	}
	c.spec.Image = r.Image
	c.spec.Command = job.Args(slices.Concat(entrypoint, cmd, r.Args)...)
	c.oci.ImageDigest = r.ImageDigest
	c.oci.ImageSignature = r.ImageSignatureID
	if r.Replicas > 0 {
		c.spec.Nodes = job.Nodes{Min: r.Replicas, Max: r.Replicas}
		c.spec.Env = merge.Maps(c.spec.Env, map[string]string{"NODE_COUNT": strconv.Itoa(r.Replicas)})
	}
	c.setWorkdir("")
	if r.ScriptPathURI == "" {
		return nil
	}
	name, err := c.place(s.Spec, r.ScriptPathURI)
	c.noticef("%s is in the job's working directory, not in /home/datascience", name)
	return err
}

// commaList reads a list, or a string that ADS splits at commas.
func (c *converter) commaList(key string, n *yaml.Node) (words []string, err error) {
	if n == nil {
		return nil, nil
	} else if n.Kind != yaml.ScalarNode {
		err = c.At(key, func() error { return c.Decode(n, &words) })
		return words, err
	}
	for word := range strings.SplitSeq(n.Value, ",") {
		words = append(words, strings.TrimSpace(word))
	}
	return words, nil
}

func (c *converter) script(parent *yaml.Node, s section) error {
	var r struct {
		condaKeys
		ScriptPathURI string `json:"scriptPathURI"`
	}
	if err := c.open(parent, "runtime", s, &r); err != nil {
		return err
	}
	return c.fromSource(s.Spec, r.ScriptPathURI, pythonKeys{condaKeys: r.condaKeys})
}

func (c *converter) python(parent *yaml.Node, s section) error {
	var r struct {
		pythonKeys
		ScriptPathURI string `json:"scriptPathURI"`
	}
	if err := c.open(parent, "runtime", s, &r); err != nil {
		return err
	}
	// ADS puts the working directory on the import path.
	r.PythonPath = append(r.PythonPath, ".")
	return c.fromSource(s.Spec, r.ScriptPathURI, r.pythonKeys)
}

func (c *converter) notebook(parent *yaml.Node, s section) error {
	var r struct {
		condaKeys
		NotebookPathURI  string   `json:"notebookPathURI"`
		NotebookEncoding string   `json:"notebookEncoding"`
		Source           string   `json:"source"`
		ExcludeTags      []string `json:"excludeTags"`
		OutputURI        string   `json:"outputUri"`
	}
	if err := c.open(parent, "runtime", s, &r); err != nil {
		return err
	}
	if !slices.Contains([]string{"", "utf8", "ascii"}, strings.ReplaceAll(strings.ToLower(r.NotebookEncoding), "-", "")) {
		return c.Errorf(s.Spec, "notebookEncoding is %q, and stint reads notebooks as UTF-8: save it so", r.NotebookEncoding)
	}
	source := cmp.Or(r.Source, r.NotebookPathURI)
	if source == "" {
		return c.Errorf(s.Spec, "a notebook runtime needs notebookPathURI, or source and entrypoint")
	}
	if len(r.Args) > 0 {
		c.noticef("args are not given to a notebook; notebook.parameters sets its parameters")
	}
	layout, err := c.source(s.Spec, source, "")
	if err != nil {
		return err
	}
	book := cmp.Or(r.Entrypoint, layout.file)
	if r.Entrypoint != "" && layout.folder == "" && !layout.archive {
		book = path.Join(layout.file, book)
	}
	if book == "" {
		return c.Errorf(s.Spec, "%s is not one notebook: name the one to run as entrypoint", source)
	}
	c.spec.Command = job.Command{}
	c.spec.Notebook = &job.Notebook{Path: book, ExcludeTags: r.ExcludeTags}
	c.oci.OutputURI = r.OutputURI
	return c.conda(s.Spec, r.condaKeys)
}

func (c *converter) gitPython(parent *yaml.Node, s section) error {
	var r struct {
		pythonKeys
		URL         string `json:"url"`
		Branch      string `json:"branch"`
		Commit      string `json:"commit"`
		GitSecretID string `json:"gitSecretId"`
		// stint never writes such metadata, so this is ignored.
		SkipMetadataUpdate bool `json:"skipMetadataUpdate"`
	}
	if err := c.open(parent, "runtime", s, &r); err != nil {
		return err
	}
	if err := c.git(s.Spec, r.URL, cmp.Or(r.Commit, r.Branch), r.GitSecretID); err != nil {
		return err
	}
	r.PythonPath = append(r.PythonPath, ".")
	return c.run(s.Spec, layout{cwd: path.Clean(r.WorkingDir)}, r.pythonKeys)
}

func (c *converter) git(at *yaml.Node, url, ref, secret string) error {
	switch {
	case url == "":
		return c.Errorf(at, "the runtime needs the URL of its git repository")
	case secret != "":
		return c.Errorf(at, "stint does not read OCI Vault: remove gitSecretId, put the key in a variable and name that with --git-secret")
	}
	c.spec.Git = &job.Git{URL: url, Ref: ref}
	c.spec.Workdir = ""
	c.spec.NoWorkdir = false
	return nil
}
