package jobfile

import (
	"errors"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// reader decodes a Spec with the shorthands of a job file.
type reader struct {
	*strictyaml.Decoder
	// dir is what paths are relative to.
	dir string
	// skipFiles leaves trial files unread.
	skipFiles bool
}

func newReader(file, dir string) *reader {
	r := &reader{Decoder: &strictyaml.Decoder{File: file}, dir: dir}
	strictyaml.Shorthand(r.Decoder, r.command)
	strictyaml.Shorthand(r.Decoder, r.roles)
	strictyaml.Shorthand(r.Decoder, r.role)
	strictyaml.Shorthand(r.Decoder, r.grid)
	strictyaml.Shorthand(r.Decoder, r.sweep)
	strictyaml.Shorthand(r.Decoder, fromText(job.ParseInput))
	strictyaml.Shorthand(r.Decoder, fromText(job.ParseGit))
	strictyaml.Shorthand(r.Decoder, func(n *yaml.Node, out *job.Notebook) (bool, error) {
		if n.Kind == yaml.ScalarNode {
			out.Path = n.Value
		}
		return n.Kind == yaml.ScalarNode, nil
	})
	return r
}

// spec decodes n over spec, and resolves the paths that n itself gives.
func (r *reader) spec(n *yaml.Node, spec *job.Spec, inline ...any) error {
	if err := r.DecodeInline(n, append(inline, spec)...); err != nil {
		return err
	}
	given := func(key string) bool { return !strictyaml.IsNull(strictyaml.Lookup(n, key)) }
	if given("workdir") {
		spec.Workdir = textfile.Resolve(r.dir, spec.Workdir)
	}
	for key, paths := range map[string][]string{"envFiles": spec.EnvFiles, "secretFiles": spec.SecretFiles} {
		if given(key) {
			for i := range paths {
				paths[i] = textfile.Resolve(r.dir, paths[i])
			}
		}
	}
	if given("inputs") {
		for i := range spec.Inputs {
			spec.Inputs[i].Source = textfile.ExpandHome(spec.Inputs[i].Source)
		}
	}
	return nil
}

func fromText[T any](parse func(string) (T, error)) func(*yaml.Node, *T) (bool, error) {
	return func(n *yaml.Node, out *T) (known bool, err error) {
		if n.Kind != yaml.ScalarNode {
			return false, nil
		}
		*out, err = parse(n.Value)
		return true, err
	}
}

func (r *reader) command(n *yaml.Node, out *job.Command) (bool, error) {
	*out = job.Command{}
	switch n.Kind {
	case yaml.ScalarNode:
		out.Script = n.Value
		return true, nil
	case yaml.SequenceNode:
		return true, r.Decode(n, &out.Args)
	}
	return true, errors.New(`expected a list of arguments or a script, found a map: put quotes around text that holds ": "`)
}

// roles reads {NAME: ROLE or COUNT}.
func (r *reader) roles(n *yaml.Node, out *[]job.Role) (bool, error) {
	name := func(role *job.Role) *string { return &role.Name }
	return keyedList(r, n, out, name, func(n *yaml.Node, role *job.Role) error {
		if strictyaml.IsNull(n) {
			return nil
		}
		return r.Decode(n, role)
	})
}

// role reads a role or its count. It refuses 0, which a Spec takes for the default of 1.
func (r *reader) role(n *yaml.Node, role *job.Role) (known bool, err error) {
	count := n
	if n.Kind == yaml.ScalarNode {
		err = r.Decode(n, &role.Count)
	} else {
		count = strictyaml.Lookup(n, "count")
		err = r.DecodeInline(n, role)
	}
	if err == nil && !strictyaml.IsNull(count) && role.Count < 1 {
		err = r.Errorf(count, "a role needs a count of 1 or more: leave it out to have none")
	}
	return true, err
}

// grid reads {KEY: VALUES}.
func (r *reader) grid(n *yaml.Node, out *[]job.Axis) (bool, error) {
	key := func(axis *job.Axis) *string { return &axis.Key }
	return keyedList(r, n, out, key, func(n *yaml.Node, axis *job.Axis) error { return r.Decode(n, &axis.Values) })
}

// keyedList reads a map as a list of named items, in order. It merges by name, and null removes an item.
func keyedList[T any](r *reader, n *yaml.Node, out *[]T, name func(*T) *string, decode func(*yaml.Node, *T) error) (bool, error) {
	if n.Kind != yaml.MappingNode {
		return false, nil
	}
	list := slices.Clone(*out)
	position := map[string]int{}
	removed := map[string]bool{}
	for i := range list {
		position[*name(&list[i])] = i
	}
	for key, value := range strictyaml.Pairs(n) {
		i, ok := position[key.Value]
		if !ok {
			i = len(list)
			list = append(list, *new(T))
			*name(&list[i]) = key.Value
		}
		if err := r.At(key.Value, func() error { return decode(value, &list[i]) }); err != nil {
			return true, err
		}
		if *name(&list[i]) != key.Value {
			return true, r.Errorf(key, "%q is named by its key, and cannot have another name inside", key.Value)
		}
		removed[key.Value] = strictyaml.IsNull(value) && value.Value != ""
	}
	*out = slices.DeleteFunc(list, func(item T) bool { return removed[*name(&item)] })
	return true, nil
}

// sweep reads a sweep whose trials are in another file.
func (r *reader) sweep(n *yaml.Node, out *job.Sweep) (bool, error) {
	file := strictyaml.Lookup(n, "trials")
	if strictyaml.IsNull(file) || file.Kind != yaml.ScalarNode {
		return false, nil
	}
	err := r.DecodeInline(strictyaml.Without(n, func(key string) bool { return key == "trials" }), out)
	if err == nil && !r.skipFiles {
		out.Trials, err = LoadTrials(textfile.Resolve(r.dir, file.Value))
	}
	return true, err
}
