// Package jobfile reads job files: stint's own, and the other formats that `run -f` takes.
package jobfile

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/internal/specfile/adsfile"
	"github.com/stintml/stint/internal/specfile/sbatchfile"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// version is the newest format of job file.
const version = 1

// Options says how to read a job file.
type Options struct {
	// Target chooses among the file's overrides.
	Target string
	// Base holds the defaults that the file overrides. It is not changed.
	Base job.Spec
	// Stdin is read when the path is "-".
	Stdin io.Reader
	// OnSecret, if set, is called when the file itself holds a secret: the URL of a webhook, for any target.
	OnSecret func()
}

// header holds the keys of a job file that are not a Spec's.
type header struct {
	Version int                   `json:"version"`
	Targets map[string]*yaml.Node `json:"targets"`
}

// Load reads the job in a file. The notices tell the user of what did not carry over from another format.
// Of an sbatch script it returns the text, whose lines mean different things on different targets.
func Load(path string, opts Options) (spec job.Spec, notices []string, err error) {
	name, data, err := readFile(path, opts.Stdin)
	if err != nil {
		return job.Spec{}, nil, err
	}
	if script := sbatchfile.Decode(data); sbatchfile.Is(name, script) && script != "" {
		spec = opts.Base
		spec.Command = job.Args(name)
		spec.Sbatch = &job.Sbatch{Text: script}
		return spec, nil, nil
	}
	text, err := textfile.Read(name, bytes.NewReader(data), strictyaml.MaxSize)
	if err != nil {
		return job.Spec{}, nil, err
	}
	docs, err := strictyaml.ParseAll(name, text)
	if err != nil {
		return job.Spec{}, nil, explainForeign(name, text, err)
	}
	if len(docs) == 0 {
		return job.Spec{}, nil, job.Errorf(job.ErrInvalid, "%s is empty: `stint init` writes a job file to start from", name)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return job.Spec{}, nil, err
	}
	spec = opts.Base
	if adsfile.Is(docs[0].Root) && len(docs) == 1 {
		notices, err = adsfile.Convert(name, dir, docs[0], &spec)
		if err != nil {
			return job.Spec{}, nil, err
		}
		return spec, notices, nil
	}
	if format := nativeFormat(docs[0].Root); format != "" {
		if err := refuseOtherWorkload(name, docs); err != nil {
			return job.Spec{}, nil, err
		}
		// It is submitted as it is, so a default such as the target's image has no place in it.
		return job.Spec{Native: &job.Native{Format: format, Source: name, Data: text}}, nil, nil
	}
	if kind := strictyaml.Lookup(docs[0].Root, "kind"); kind != nil && strictyaml.Lookup(docs[0].Root, "spec") != nil {
		return job.Spec{}, nil, job.Errorf(job.ErrInvalid,
			"%s:%d: a Kubernetes manifest needs an apiVersion, and an ADS file is one document of kind job or distributed", name, kind.Line)
	}
	if err := decodeFile(name, dir, docs, opts.Target, &spec); err != nil {
		return job.Spec{}, nil, explainForeign(name, text, err)
	}
	if opts.OnSecret != nil && holdsWebhook(docs[0].Root) {
		opts.OnSecret()
	}
	return spec, misspeltTarget(name, docs[0].Root, opts.Target), nil
}

// misspeltTarget gives a notice for overrides whose name is close to the target's. It is no error, since a colleague may have such a target.
func misspeltTarget(file string, root *yaml.Node, target string) []string {
	var names []string
	for key := range strictyaml.Pairs(strictyaml.Lookup(root, "targets")) {
		names = append(names, key.Value)
	}
	if near := strictyaml.Suggest(target, names); near != "" && !slices.Contains(names, target) {
		return []string{fmt.Sprintf("%s: the overrides for %q do not apply, since the target is %q", file, near, target)}
	}
	return nil
}

func readFile(path string, stdin io.Reader) (name string, data []byte, err error) {
	if path == "-" && stdin != nil {
		data, err = textfile.ReadBytes("stdin", stdin, strictyaml.MaxSize)
		return "stdin", data, err
	}
	data, err = textfile.LoadBytes(path, strictyaml.MaxSize)
	return path, data, err
}

func nativeFormat(root *yaml.Node) job.NativeFormat {
	has := func(key string) bool { return strictyaml.Lookup(root, key) != nil }
	switch {
	case has("apiVersion") && has("kind"):
		return job.NativeKubernetes
	case has("AlgorithmSpecification") || has("TrainingJobName") || has("OutputDataConfig"):
		return job.NativeSageMaker
	}
	return ""
}

func decodeFile(name, dir string, docs []strictyaml.Document, target string, spec *job.Spec) error {
	root, err := strictyaml.Only(name, docs)
	if err != nil {
		return err
	}
	if err := strictyaml.CheckVersion(name, root, version); err != nil {
		return err
	}
	r := newReader(name, dir)
	var head header
	if err := r.spec(strictyaml.WithoutExtensions(root), spec, &head); err != nil {
		return err
	}
	// The overrides of other targets are checked too, so that a mistake in them shows at once.
	checker := newReader(name, dir)
	checker.skipFiles = true
	for key, overrides := range strictyaml.Pairs(strictyaml.Lookup(root, "targets")) {
		from := checker
		into := &job.Spec{}
		if key.Value == target {
			from = r
			into = spec
		}
		if err := from.At("targets."+key.Value, func() error { return from.spec(overrides, into) }); err != nil {
			return err
		}
	}
	return nil
}

// DecodeSpec decodes a map that is written as a job file is, and found under key in another file, over spec.
func DecodeSpec(file, key string, n *yaml.Node, spec *job.Spec) error {
	dir, err := filepath.Abs(filepath.Dir(file))
	if err != nil {
		return err
	}
	r := newReader(file, dir)
	return r.At(key, func() error { return r.spec(n, spec) })
}

// Set applies one KEY.PATH=VALUE to spec, which an error leaves as it was.
func Set(spec *job.Spec, assignment string) error {
	n, err := strictyaml.Assignment(assignment, strictyaml.Fields(reflect.TypeFor[job.Spec]()))
	if err != nil {
		return err
	}
	const source = "--set"
	changed := *spec
	if err := newReader(source, ".").spec(n, &changed); err != nil {
		return strictyaml.WithoutPlace(err, source)
	}
	*spec = changed
	return nil
}

// HoldsWebhook reports whether text is a job or config file with a webhook's URL, which is a secret.
func HoldsWebhook(text []byte) bool {
	if !bytes.Contains(text, []byte("webhook")) {
		return false
	}
	root, err := strictyaml.Parse("", text)
	return err == nil && holdsWebhook(root)
}

// holdsWebhook also looks in a job file's overrides and a config file's defaults, for every target.
func holdsWebhook(root *yaml.Node) bool {
	for _, target := range strictyaml.Pairs(strictyaml.Lookup(root, "targets")) {
		if setsWebhook(target) || setsWebhook(strictyaml.Lookup(target, "defaults")) {
			return true
		}
	}
	return setsWebhook(root)
}

func setsWebhook(spec *yaml.Node) bool {
	notify := strictyaml.Lookup(spec, "notify")
	return !strictyaml.IsNull(strictyaml.Lookup(notify, "webhook"))
}
