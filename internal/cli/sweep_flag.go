package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

func setAxis(spec *job.Spec, text string) error {
	key, list, ok := strings.Cut(text, "=")
	if !ok || list == "" {
		return fmt.Errorf("%q is not KEY=V1,V2", text)
	}
	values, err := splitValues(list)
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	sweep := section(&spec.Sweep)
	sweep.Grid = slices.DeleteFunc(slices.Clone(sweep.Grid), func(a job.Axis) bool { return a.Key == key })
	sweep.Grid = append(sweep.Grid, job.Axis{Key: key, Values: withoutProtectingQuotes(values)})
	return nil
}

// splitValues splits a list at the commas that are outside brackets and quotes.
func splitValues(list string) ([]string, error) {
	const openers = "([{"
	const closers = ")]}"
	var values []string
	// awaited holds what closes each open bracket or quote, the innermost last.
	var awaited []byte
	start := 0
	for i := 0; i < len(list); i++ {
		c := list[i]
		var innermost byte
		if len(awaited) > 0 {
			innermost = awaited[len(awaited)-1]
		}
		// A quote that follows a letter or a digit is an apostrophe, or stands for inches.
		startsWord := i == 0 || strings.IndexByte(openers+",=: ", list[i-1]) >= 0
		switch {
		case len(awaited) > 0 && c == innermost:
			awaited = awaited[:len(awaited)-1]
		case isQuote(innermost):
			if c == '\\' && innermost == '"' {
				i++
			}
		case isQuote(c) && startsWord:
			awaited = append(awaited, c)
		case strings.IndexByte(openers, c) >= 0:
			awaited = append(awaited, closers[strings.IndexByte(openers, c)])
		case c == ',' && len(awaited) == 0:
			values = append(values, list[start:i])
			start = i + 1
		}
	}
	if len(awaited) > 0 && strings.Contains(list[start:], ",") {
		return nil, fmt.Errorf("%s lacks a closing %c, so it is unclear which commas part the values: add it, or list the values in a file for --trials",
			list[start:], awaited[len(awaited)-1])
	}
	return append(values, list[start:]), nil
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

// withoutProtectingQuotes drops the quotes around values if they are there to protect a
// comma. In any other list they are meant for the job, and stay.
func withoutProtectingQuotes(values []string) []string {
	quoted := func(value string) bool {
		return len(value) > 1 && isQuote(value[0]) && strings.IndexByte(value[1:], value[0]) == len(value)-2
	}
	if !slices.ContainsFunc(values, func(value string) bool { return quoted(strings.TrimSpace(value)) && strings.Contains(value, ",") }) {
		return values
	}
	for i, value := range values {
		value = strings.TrimSpace(value)
		if quoted(value) {
			values[i] = value[1 : len(value)-1]
		}
	}
	return values
}
