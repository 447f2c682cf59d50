package agent

import (
	"path"
	"strings"

	"github.com/stintml/stint/job"
)

// expand replaces {{job_id}}, {{checkpoint_dir}} and a trial's keys in spec. It
// makes one pass, so a value that looks like a placeholder stays as it is.
func expand(spec *job.Spec, jobID, checkpointDir string, params map[string]string) {
	pairs := []string{"{{job_id}}", jobID, "{{checkpoint_dir}}", checkpointDir}
	for key, value := range params {
		pairs = append(pairs, "{{"+key+"}}", value)
	}
	replacer := strings.NewReplacer(pairs...)
	text := func(s *string) {
		if strings.Contains(*s, "{{") {
			*s = replacer.Replace(*s)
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
	if spec.Notebook != nil {
		values(spec.Notebook.Parameters)
	}
	if spec.Model != nil {
		text(&spec.Model.Name)
		text(&spec.Model.Path)
	}
	// Trials must not write over each other's results.
	if spec.Sweep != nil && spec.Output != "" && !strings.Contains(spec.Output, "{{job_id}}") {
		spec.Output = joinURI(spec.Output, "{{job_id}}")
	}
	text(&spec.Output)
}

// joinURI is [path.Join] for a base that may be a URI.
func joinURI(base string, elements ...string) string {
	return strings.TrimSuffix(base, "/") + "/" + path.Join(elements...)
}
