// Package placeholder replaces {{job_id}}, {{checkpoint_dir}} and a sweep's keys in a job, and finds the misspelt ones.
package placeholder

import (
	"maps"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// The names that every job has.
const (
	jobIDName         = "job_id"
	checkpointDirName = "checkpoint_dir"
)

func braced(name string) string { return "{{" + name + "}}" }

// Expand replaces the placeholders in spec. It makes one pass, so a value that looks like a placeholder stays as it is.
func Expand(spec *job.Spec, jobID, checkpointDir string, params map[string]string) {
	pairs := []string{braced(jobIDName), jobID, braced(checkpointDirName), checkpointDir}
	for key, value := range params {
		pairs = append(pairs, braced(key), value)
	}
	rewrite(spec, strings.NewReplacer(pairs...).Replace)
}

// rewrite passes each text of spec that has braces, and is a place for placeholders, through change.
func rewrite(spec *job.Spec, change func(string) string) {
	text := func(s *string) {
		if strings.Contains(*s, "{{") {
			*s = change(*s)
		}
	}
	list := func(items []string) {
		for i := range items {
			text(&items[i])
		}
	}
	values := func(m map[string]string) {
		for key, value := range m {
			text(&value)
			m[key] = value
		}
	}
	command := func(c *job.Command) {
		list(c.Args)
		text(&c.Script)
	}

	command(&spec.Command)
	values(spec.Env)
	for i := range spec.Roles {
		command(&spec.Roles[i].Command)
		values(spec.Roles[i].Env)
	}
	list(spec.Entrypoint)
	list(spec.Setup)
	list(spec.Keep)
	text(&spec.TensorBoard)
	text(&spec.Output)
	if spec.Notebook != nil {
		values(spec.Notebook.Parameters)
	}
	if spec.Model != nil {
		text(&spec.Model.Name)
		text(&spec.Model.Path)
	}
}

// Check refuses a placeholder of a valid spec that would reach the job as typed, though it was
// meant to be replaced. Other braces may be another tool's, such as Jinja's or Go's. It returns
// the sweep's keys that reach the job nowhere. suggest returns the known name that is near a word, or "".
func Check(spec *job.Spec, suggest func(word string, known []string) string) (unused []string, err error) {
	var keys []string
	if spec.Sweep != nil {
		keys = slices.Sorted(maps.Keys(spec.Sweep.Params(0)))
	}
	known := append([]string{jobIDName, checkpointDirName}, keys...)
	if err := checkFixedFields(spec, known); err != nil {
		return nil, err
	}
	used := map[string]bool{}
	rewrite(spec, func(text string) string {
		for _, name := range namesIn(text) {
			used[name] = true
		}
		return text
	})
	unused = slices.DeleteFunc(keys, func(key string) bool { return used[key] })
	for _, name := range slices.Sorted(maps.Keys(used)) {
		if slices.Contains(known, name) {
			continue
		}
		if row := headerRow(spec.Sweep, strings.TrimSpace(name), unused); row > 0 {
			return nil, job.Errorf(job.ErrInvalid, "%s is no key of the sweep, but %q is a value in row %d below the trials' header: if that header is a title, remove the rows above %[2]q",
				braced(name), strings.TrimSpace(name), row)
		}
		meant := suggest(name, known)
		if i := slices.IndexFunc(unused, func(key string) bool { return standsFor(strings.TrimSpace(name), key) }); i >= 0 {
			meant = unused[i]
		}
		if meant != "" {
			return nil, job.Errorf(job.ErrInvalid, "%s would reach the job as typed: did you mean %s? If it is another tool's template, put it in a file",
				braced(name), braced(meant))
		}
	}
	return unused, nil
}

// namesIn returns what stands between each innermost pair of double braces.
func namesIn(text string) (names []string) {
	const longest = 1024
	for {
		before, after, found := strings.Cut(text, "}}")
		if !found {
			return names
		}
		if open := strings.LastIndexAny(before, "{}"); open > 0 && before[open-1:open+1] == "{{" && len(before)-open <= longest {
			names = append(names, before[open+1:])
		}
		text = after
	}
}

// standsFor catches two mistakes that edit distance misses: rl for lr, and lr for model.lr.
func standsFor(name, key string) bool {
	swapped := len(key) == 2 && name == string([]byte{key[1], key[0]})
	return swapped || strings.HasSuffix(key, "."+name)
}

// headerRow finds the real header of a one-column table whose title was read as its header. Rows count from 1.
func headerRow(sweep *job.Sweep, name string, unused []string) int {
	const mostTitleRows = 5
	if sweep == nil {
		return 0
	}
	for i, trial := range sweep.Trials[:min(len(sweep.Trials), mostTitleRows)] {
		if len(trial) == 1 && slices.ContainsFunc(unused, func(key string) bool { return name != "" && trial[key] == name }) {
			return i + 1
		}
	}
	return 0
}

// checkFixedFields refuses a placeholder in what is settled before any trial starts.
func checkFixedFields(spec *job.Spec, known []string) error {
	fields := [][2]string{{"image", spec.Image}, {"conda", spec.Conda}, {"deps", spec.Deps}, {"queue", spec.Queue}}
	for _, role := range spec.Roles {
		fields = append(fields, [2]string{"image", role.Image})
	}
	for _, in := range spec.Inputs {
		fields = append(fields, [2]string{"inputs", in.Source + " " + in.Dest})
	}
	if spec.Git != nil {
		fields = append(fields, [2]string{"git", spec.Git.URL + " " + spec.Git.Ref})
	}
	if spec.Python != nil {
		fields = append(fields, [2]string{"python", spec.Python.Module + " " + spec.Python.Function})
	}
	if spec.Notebook != nil {
		fields = append(fields, [2]string{"notebook.path", spec.Notebook.Path})
	}
	for _, field := range fields {
		for _, name := range namesIn(field[1]) {
			if slices.Contains(known, name) {
				return job.Errorf(job.ErrInvalid, "%s is not replaced in %s: use it in the command, env or setup, or submit a job for each value", braced(name), field[0])
			}
		}
	}
	return nil
}
