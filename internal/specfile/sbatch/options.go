// Package sbatch knows the language of Slurm's sbatch and srun: their options, and the sizes, times, arrays
// and file names that those take. The client, the Slurm driver and the agent all use it, so that they agree.
package sbatch

import (
	"slices"
	"strings"
)

// HetJob stands between the options of two components of a heterogeneous job.
const HetJob = "hetjob"

// Options are options in their long form, each --NAME or --NAME=VALUE.
// The methods that take a name look at the first component only, and none changes its receiver.
type Options []string

// Split returns the name and value of one option.
func Split(option string) (name, value string) {
	name, value, _ = strings.Cut(strings.TrimPrefix(option, "--"), "=")
	return name, value
}

// Components splits the options at each [HetJob].
func (o Options) Components() []Options {
	components := []Options{nil}
	for _, option := range o {
		if option == HetJob {
			components = append(components, nil)
		} else {
			components[len(components)-1] = append(components[len(components)-1], option)
		}
	}
	return components
}

func (o Options) cut() (first, rest Options) {
	if i := slices.Index(o, HetJob); i >= 0 {
		return o[:i], o[i:]
	}
	return o, nil
}

// Lookup returns the value of the last option of that name, which is the one that counts.
func (o Options) Lookup(name string) (value string, found bool) {
	first, _ := o.cut()
	for _, option := range slices.Backward(first) {
		if n, v := Split(option); n == name {
			return v, true
		}
	}
	return "", false
}

// Value returns an option's value, or "".
func (o Options) Value(name string) string {
	value, _ := o.Lookup(name)
	return value
}

// Has reports whether any of the options is given.
func (o Options) Has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, found := o.Lookup(name)
		return found
	})
}

// Without leaves out the options of those names.
func (o Options) Without(names ...string) Options {
	first, rest := o.cut()
	kept := slices.DeleteFunc(slices.Clone(first), func(option string) bool {
		name, _ := Split(option)
		return slices.Contains(names, name)
	})
	return append(kept, rest...)
}

// Add adds an option in place of any of the same name.
func (o Options) Add(option string) Options {
	name, _ := Split(option)
	first, rest := o.Without(name).cut()
	return slices.Concat(first, Options{option}, rest)
}

// With gives an option a value, or leaves it out if the value is empty.
func (o Options) With(name, value string) Options {
	switch {
	case value == "":
		return o.Without(name)
	case value == o.Value(name):
		return o
	}
	return o.Add("--" + name + "=" + value)
}
