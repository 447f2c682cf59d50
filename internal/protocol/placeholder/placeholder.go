// Package placeholder replaces {{job_id}}, {{checkpoint_dir}} and a sweep's keys in a job, and finds the misspelt ones.
package placeholder

import (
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
