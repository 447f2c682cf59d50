package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/job"
)

// specFlags are the flags that describe a job. Each records an edit, and the
// edits are made once the file and the target's defaults have been read.
type specFlags struct {
	edits []specEdit
	// groups holds the flags by heading, for help.
	groups []*pflag.FlagSet
}

type specEdit struct {
	flag, text string
	apply      func(*job.Spec, string) error
}

// specFlag is the [pflag.Value] of one such flag. It never splits at commas.
type specFlag struct {
	owner *specFlags
	specEdit
	// valueType is "bool" for a switch, and otherwise "string".
	valueType string
}

func (f *specFlag) Set(text string) error {
	edit := f.specEdit
	edit.text = text
	f.owner.edits = append(f.owner.edits, edit)
	return nil
}

func (f *specFlag) String() string { return "" }

func (f *specFlag) Type() string { return f.valueType }

func (s *specFlags) group(title string) {
	flags := pflag.NewFlagSet(title, pflag.ContinueOnError)
	flags.SortFlags = false
	s.groups = append(s.groups, flags)
}

// add defines a flag named "name" or "name,n".
func (s *specFlags) add(name, usage string, apply func(*job.Spec, string) error) *pflag.Flag {
	name, short, _ := strings.Cut(name, ",")
	value := &specFlag{owner: s, specEdit: specEdit{flag: name, apply: apply}, valueType: "string"}
	return s.groups[len(s.groups)-1].VarPF(value, name, short, usage)
}

func (s *specFlags) addSwitch(name, usage string, field func(*job.Spec) *bool) {
	flag := s.add(name, usage, set(strconv.ParseBool, field))
	flag.NoOptDefVal = "true"
	flag.DefValue = "false"
	flag.Value.(*specFlag).valueType = "bool"
}

func (s *specFlags) applyTo(spec *job.Spec) error {
	for _, edit := range s.edits {
		if err := edit.apply(spec, edit.text); err != nil {
			return fmt.Errorf("--%s: %w", edit.flag, err)
		}
	}
	return nil
}

// set returns the edit that parses a flag's text into a field.
func set[T any](parse func(string) (T, error), field func(*job.Spec) *T) func(*job.Spec, string) error {
	return func(spec *job.Spec, text string) (err error) {
		*field(spec), err = parse(text)
		return err
	}
}

// extend returns the edit that adds to a list.
func extend[T any](parse func(string) (T, error), field func(*job.Spec) *[]T) func(*job.Spec, string) error {
	return func(spec *job.Spec, text string) error {
		item, err := parse(text)
		*field(spec) = append(slices.Clip(*field(spec)), item)
		return err
	}
}

// pair returns the edit that adds K=V to a map, split at the first =.
func pair(hint string, field func(*job.Spec) *map[string]string) func(*job.Spec, string) error {
	return func(spec *job.Spec, text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return fmt.Errorf("write KEY=VALUE%s", hint) // the text may be a secret
		}
		*field(spec) = merge.Maps(*field(spec), map[string]string{key: value})
		return nil
	}
}

// section returns an optional part of the spec, making it if need be.
func section[T any](part **T) *T {
	if *part == nil {
		*part = new(T)
	}
	return *part
}

func asText(text string) (string, error) { return text, nil }

func asInt(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}
	return n, nil
}

func asCPUs(text string) (float64, error) {
	number, milli := strings.CutSuffix(text, "m")
	cpus, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number of cores, such as 4 or 0.5", text)
	}
	if milli {
		cpus /= 1000
	}
	return cpus, nil
}

func pointer[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}
