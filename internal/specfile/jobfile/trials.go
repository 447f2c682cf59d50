package jobfile

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// LoadTrials reads sets of sweep parameters: from a table with a header row if
// the file is named .csv or .tsv, and otherwise from a YAML or JSON list or from JSON lines.
func LoadTrials(path string) ([]map[string]string, error) {
	text, err := textfile.Load(path, strictyaml.MaxSize)
	if err != nil {
		return nil, err
	}
	return parseTrials(path, text)
}

func parseTrials(file string, text []byte) (trials []map[string]string, err error) {
	switch strings.ToLower(filepath.Ext(file)) {
	case ".csv", ".tsv":
		trials, err = tableTrials(file, text)
	default:
		trials, err = listTrials(file, text)
	}
	switch {
	case err != nil:
		return nil, err
	case len(trials) == 0:
		return nil, job.Errorf(job.ErrInvalid, "%s holds no trials", file)
	case len(trials) > job.MaxTrials:
		return nil, job.Errorf(job.ErrInvalid, "%s holds more than %d trials: split the sweep", file, job.MaxTrials)
	}
	return trials, nil
}

func listTrials(file string, text []byte) ([]map[string]string, error) {
	parse := strictyaml.ParseAll
	first, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n"))
	startsWithJSONLine := bytes.HasPrefix(first, []byte("{")) && json.Valid(first)
	if strings.EqualFold(filepath.Ext(file), ".jsonl") || startsWithJSONLine {
		parse = strictyaml.ParseJSONLines
	}
	docs, err := parse(file, text)
	if err != nil {
		return nil, err
	}
	d := strictyaml.Decoder{File: file}
	var trials []map[string]string
	for _, doc := range docs {
		if len(doc.Repeats) > 0 {
			return nil, doc.Repeats[0]
		}
		items := []*yaml.Node{doc.Root}
		if doc.Root.Kind == yaml.SequenceNode {
			items = doc.Root.Content
		}
		for _, item := range items {
			if item.Kind != yaml.MappingNode {
				return nil, d.Errorf(item, "a trial is a map of key: value, not %s; a table's file name ends in .csv", strictyaml.Describe(item))
			}
			var trial map[string]string
			if err := d.Decode(item, &trial); err != nil {
				return nil, err
			}
			trials = append(trials, trial)
		}
	}
	return trials, nil
}

func tableTrials(file string, text []byte) ([]map[string]string, error) {
	table := csv.NewReader(bytes.NewReader(text))
	table.FieldsPerRecord = -1
	table.Comma = delimiter(text)
	table.TrimLeadingSpace = table.Comma != '\t'
	var keys []string
	var lines []int
	var trials []map[string]string
	for len(trials) <= job.MaxTrials {
		row, err := table.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if parseErr, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, &strictyaml.Error{File: file, Line: parseErr.Line, Err: parseErr.Err}
		}
		line, _ := table.FieldPos(0)
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		isPreamble := strings.HasPrefix(row[0], "sep=") || strings.HasPrefix(row[0], "#")
		switch {
		case strings.Join(row, "") == "":
		case keys == nil && isPreamble:
			// Below the header a # may start a value, such as a colour.
		case keys == nil:
			keys = withoutPadding(row)
			err = checkHeader(keys)
		default:
			var trial map[string]string
			trial, err = tableRow(keys, row, table.Comma)
			trials = append(trials, trial)
			lines = append(lines, line)
		}
		if err != nil {
			return nil, &strictyaml.Error{File: file, Line: line, Err: err}
		}
	}
	if i, err := strayRow(keys, trials); err != nil {
		return nil, &strictyaml.Error{File: file, Line: lines[i], Err: err}
	}
	return trials, nil
}

// delimiter returns the first tab, semicolon, comma or bar in the first row.
func delimiter(text []byte) rune {
	for line := range bytes.Lines(text) {
		line = bytes.TrimSpace(line)
		if len(line) == 0 || line[0] == '#' {
			continue
		}
		if i := bytes.IndexAny(line, "\t;,|"); i >= 0 {
			return rune(line[i])
		}
		break
	}
	return ','
}

func checkHeader(keys []string) error {
	seen := map[string]bool{}
	for _, key := range keys {
		if key != "" && seen[key] {
			return fmt.Errorf("two columns are named %q", key)
		}
		seen[key] = true
		numeric := key != "" && strings.Trim(key, "0123456789.") == ""
		if numeric || strings.ContainsAny(key, " \t\n{}`") {
			return fmt.Errorf("%q cannot be a key: the first row must name the keys, such as lr,batch_size", key)
		}
	}
	return nil
}

// withoutPadding drops the empty cells that spreadsheets end a row with.
func withoutPadding(row []string) []string {
	for len(row) > 0 && row[len(row)-1] == "" {
		row = row[:len(row)-1]
	}
	return row
}

// tableRow skips a first column with no name, which is how pandas writes its index.
func tableRow(keys, row []string, comma rune) (map[string]string, error) {
	if len(row) < len(keys) || len(withoutPadding(row)) > len(keys) {
		return nil, fmt.Errorf("this row has %d values and the header names %d keys", len(row), len(keys))
	}
	row = row[:len(keys)]
	if slices.Equal(keys, row) {
		return nil, errors.New("the header is repeated here: remove this row")
	}
	trial := map[string]string{}
	for i, value := range row {
		switch {
		case keys[i] == "" && i > 0 && value != "":
			return nil, fmt.Errorf("column %d has a value and no name in the header", i+1)
		case slices.Contains([]string{"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}, value):
			return nil, fmt.Errorf("%s is %s, a spreadsheet's error: correct the cell", keys[i], value)
		case comma == ';' && hasDecimalComma(value):
			return nil, fmt.Errorf("%s is %q, which may be a number with a decimal comma: write it with a point, or separate the columns with commas", keys[i], value)
		case keys[i] != "":
			trial[keys[i]] = value
		}
	}
	return trial, nil
}

func hasDecimalComma(value string) bool {
	return strings.Count(value, ",") == 1 && strings.Trim(value, "0123456789,eE+-") == ""
}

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
