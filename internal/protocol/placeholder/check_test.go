package placeholder

import (
	"strings"
	"testing"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

func sweepOver(argument string) *job.Spec {
	return &job.Spec{
		Command: job.Args("train", argument),
		Sweep:   &job.Sweep{Trials: []map[string]string{{"seed": "1", "lr": "2", "model.depth": "3"}}},
	}
}

func TestANearMissIsRefused(t *testing.T) {
	for typed, meant := range map[string]string{
		"{{checkpoint-dir}}/last": "{{checkpoint_dir}}",
		"{{JOB_ID}}":              "{{job_id}}",
		"{{sede}}":                "{{seed}}",
		"{{seed}} {{ seed }}":     "{{seed}}",
		`{"a":{{{sed}}}}`:         "{{seed}}",
		"{{rl}}":                  "{{lr}}",
		"{{depth}}":               "{{model.depth}}",
	} {
		if _, err := Check(sweepOver(typed), strictyaml.Suggest); err == nil || !strings.Contains(err.Error(), "did you mean "+meant) {
			t.Errorf("%s: got %v, want %s", typed, err, meant)
		}
	}
}

func TestOtherToolsBracesPass(t *testing.T) {
	const templates = `{{.ID}} {{.Name}} {{json .}} {{ message['content'] }} {{ bos_token }} {{url}} {{x}} {{}} {{ end }} {"a":{"b":{{seed}}}}`
	spec := sweepOver(templates)
	unused, err := Check(spec, strictyaml.Suggest)
	if got := strings.Join(unused, " "); err != nil || got != "lr model.depth" || spec.Command.Args[1] != templates {
		t.Errorf("unused keys %q, error %v, argument %q", got, err, spec.Command.Args[1])
	}
}

// What Check takes for a use of a key must be what Expand replaces.
func FuzzCheck(f *testing.F) {
	f.Add("{{{seed}}}} {{ lr }} }}{{")
	f.Fuzz(func(t *testing.T, text string) {
		spec := sweepOver(text)
		unused, err := Check(spec, strictyaml.Suggest)
		Expand(spec, "{{job_id}}", "{{checkpoint_dir}}", spec.Sweep.Params(0))
		if err == nil && (len(unused) == 3) != (spec.Command.Args[1] == text) {
			t.Errorf("%q became %q, and the unused keys are %q", text, spec.Command.Args[1], unused)
		}
	})
}
