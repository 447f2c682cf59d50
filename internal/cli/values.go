package cli

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/stintml/stint/job"
)

// parsed is a flag whose text is read by a function.
type parsed[T any] struct {
	into  *T
	parse func(string) (T, error)
	text  string
}

func (p *parsed[T]) Set(text string) (err error) {
	p.text = text
	*p.into, err = p.parse(text)
	return err
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return "value" }

func durationFlag(flags *pflag.FlagSet, into *job.Duration, name, usage string) {
	flags.Var(&parsed[job.Duration]{into: into, parse: job.ParseDuration}, name, usage)
}

func sinceFlag(flags *pflag.FlagSet, into *time.Time, usage string) {
	flags.Var(&parsed[time.Time]{into: into, parse: parseSince}, "since", usage)
}

// parseSince reads an age or a moment.
func parseSince(text string) (time.Time, error) {
	if age, err := job.ParseDuration(text); err == nil {
		return time.Now().Add(-age.Std()), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateOnly} {
		if moment, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return moment, nil
		}
	}
	return time.Time{}, usagef("give an age such as 2h or 7d, or a time such as 2026-01-02T15:04:05Z")
}
