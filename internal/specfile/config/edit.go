package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// AddTarget adds a target with settings of the form KEY.PATH=VALUE.
func AddTarget(path string, backends []driver.Backend, name, backend string, settings []string) error {
	if err := checkName(name); err != nil {
		return err
	}
	target, err := newTarget(path, backends, name, backend, settings)
	if err != nil {
		return err
	}
	return edit(path, backends, func(root *yaml.Node) error {
		if strictyaml.Lookup(strictyaml.Lookup(root, "targets"), name) != nil {
			return job.Errorf(job.ErrExists, "target %q is already in %s: edit it there, or run `stint target rm %s` first", name, path, name)
		}
		if targets := strictyaml.Lookup(root, "targets"); targets != nil && targets.Kind == yaml.AliasNode {
			return job.Errorf(job.ErrUnsupported, "%s:%d: targets is an alias: add the target by editing the file", path, targets.Line)
		}
		strictyaml.Merge(root, strictyaml.Map("targets", strictyaml.Map(name, target)))
		return nil
	})
}

// RemoveTarget removes a target from the file. If it was the default, there is then none.
func RemoveTarget(path string, backends []driver.Backend, name string) error {
	return edit(path, backends, func(root *yaml.Node) error {
		implicit := slices.ContainsFunc(backends, func(b driver.Backend) bool { return b.Implicit && b.Name == name })
		removed := remove(strictyaml.Lookup(root, "targets"), name)
		current := strictyaml.Lookup(root, "default")
		switch {
		case !removed && implicit:
			return job.Errorf(job.ErrInvalid, "target %q is built in and has no settings in %s to remove", name, path)
		case !removed:
			return job.Errorf(job.ErrNotFound, "no target is named %q in %s", name, path)
		case current != nil && current.Value == name && !implicit:
			remove(root, "default")
		}
		return nil
	})
}

// SetDefault makes a target the default.
func SetDefault(path string, backends []driver.Backend, name string) error {
	// A file that does not load may be one whose default this is about to correct.
	if c, err := Load(path, backends); err == nil {
		if _, err := c.Lookup(name); err != nil {
			return err
		}
	}
	return edit(path, backends, func(root *yaml.Node) error {
		strictyaml.Merge(root, strictyaml.Map("default", strictyaml.Text(name)))
		return nil
	})
}

func newTarget(path string, backends []driver.Backend, name, backendName string, settings []string) (*yaml.Node, error) {
	backend, err := findBackend(backends, backendName)
	if err != nil {
		return nil, err
	}
	fields := strictyaml.Fields(reflect.TypeFor[struct {
		Queue    string   `json:"queue"`
		Grafana  string   `json:"grafana"`
		Defaults job.Spec `json:"defaults"`
	}]())
	if own := newSettings(backend); own != nil {
		fields = append(fields, strictyaml.Fields(reflect.TypeOf(own).Elem())...)
	}
	target := strictyaml.Map("backend", strictyaml.Text(backendName))
	for _, setting := range settings {
		n, err := strictyaml.Assignment(setting, fields)
		if err != nil {
			return nil, err
		}
		strictyaml.Merge(target, n)
	}
	_, err = decodeTarget(path, strictyaml.Text(name), target, backends)
	// A fault is in the settings, which are in no file yet.
	return target, strictyaml.WithoutPlace(err, path)
}

func remove(n *yaml.Node, key string) bool {
	if n == nil || n.Kind != yaml.MappingNode {
		return false
	}
	for i := 0; i < len(n.Content); i += 2 {
		if n.Content[i].Value != key {
			continue
		}
		// A comment above the file's first key is usually about the file.
		if first := n.Content[0]; i == 0 && first.Column == 1 && len(n.Content) > 2 && first.HeadComment != "" {
			n.Content[2].HeadComment = first.HeadComment + "\n" + n.Content[2].HeadComment
		}
		n.Content = slices.Delete(n.Content, i, i+2)
		return true
	}
	return false
}

// edit changes the file's syntax tree, which holds its comments and anchors,
// and replaces the file if the result loads.
func edit(path string, backends []driver.Backend, change func(root *yaml.Node) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	// Where the file system has no locks, an edit is still atomic.
	_ = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX)

	text, err := read(path)
	if err != nil {
		return err
	}
	text, err = changed(path, text, change)
	if err != nil {
		return err
	}
	if _, err := parse(path, text, backends); err != nil {
		return fmt.Errorf("%w (the file was left as it was)", err)
	}
	return replaceFile(path, text)
}

func changed(path string, text []byte, change func(root *yaml.Node) error) ([]byte, error) {
	root, err := strictyaml.Parse(path, text)
	switch {
	case err != nil:
		return nil, err
	case root == nil:
		// The parser drops the comments of a file that holds nothing else.
		text = fmt.Appendf(bytes.TrimSpace(text), "\nversion: %d\n", version)
	case root.Kind != yaml.MappingNode:
		return nil, job.Errorf(job.ErrInvalid, "%s: expected a map of key: value, found %s", path, strictyaml.Describe(root))
	}
	var doc yaml.Node
	if err := yaml.Unmarshal(text, &doc); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := change(doc.Content[0]); err != nil {
		return nil, err
	}
	avoidEncoderBugs(&doc)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(&doc), encoder.Close())
	return out.Bytes(), err
}

// avoidEncoderBugs restyles what the encoder would write wrongly: << as "!!merge <<",
// a folded text with lines added, and a block that starts with a blank.
func avoidEncoderBugs(n *yaml.Node) {
	switch {
	case n.Tag == "!!merge":
		n.Tag = ""
	case strings.Contains(n.Value, "\n") && strings.TrimLeftFunc(n.Value, unicode.IsSpace) != n.Value:
		n.Style = yaml.DoubleQuotedStyle
	case n.Style&yaml.FoldedStyle != 0:
		n.Style = yaml.LiteralStyle
	}
	for _, child := range n.Content {
		avoidEncoderBugs(child)
	}
}

// replaceFile writes through a link, as dotfile managers make, and keeps the file's mode.
func replaceFile(path string, data []byte) error {
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return err
		}
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".config-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Chmod(mode), temp.Sync(), temp.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return os.Rename(temp.Name(), path)
}
