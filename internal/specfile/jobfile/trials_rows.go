package jobfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// strayRow finds a row of a table that is no trial: units or a second header at the top, or totals
// at the bottom. It returns the row's index and what is wrong with it, or a nil error.
func strayRow(keys []string, trials []map[string]string) (int, error) {
	if len(trials) < 2 {
		return 0, nil
	}
	last := len(trials) - 1
	for _, key := range keys {
		isTotal := slices.Contains([]string{"total", "totals", "subtotal", "grand total"}, strings.ToLower(strings.TrimSuffix(trials[last][key], ":")))
		if isTotal && (allNumbers(trials[:last], key) || len(keys) > 1) {
			return last, fmt.Errorf("this row says %q, so it looks like totals: remove it, or move it up if it is a trial", trials[last][key])
		}
	}
	// The top row is stray if it has words wherever the rest have numbers.
	var word, column string
	numeric := 0
	for _, key := range keys {
		if key == "" || !allNumbers(trials[1:], key) {
			continue
		}
		numeric++
		value := trials[0][key]
		switch {
		case isNumber(value) || isSetting(value):
			return 0, nil
		case word == "":
			word = value
			column = key
		}
	}
	if word == "" {
		return 0, nil
	}
	// One other row says little about a column, unless all columns agree or the word is in brackets.
	if len(trials) == 2 && numeric < len(trials[0]) && !strings.ContainsAny(word[:1], "([") {
		return 0, nil
	}
	return 0, fmt.Errorf("%s is %q here and a number in every row below, so this row looks like units, or the header below a title: "+
		"keep only the header above the trials, or move this row down if it is one", column, word)
}

func allNumbers(trials []map[string]string, key string) bool {
	return !slices.ContainsFunc(trials, func(trial map[string]string) bool { return !isNumber(trial[key]) })
}

func isNumber(value string) bool {
	_, err := strconv.ParseFloat(value, 64)
	return err == nil
}

// isSetting reports whether a word is one that programs take in place of a number.
func isSetting(value string) bool {
	return slices.Contains([]string{"none", "null", "auto", "default", "all", "full", "max", "off", "false", "true", "sqrt", "log2", "scale"}, strings.ToLower(value))
}
