package placeholder

import (
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func FuzzPlaceholdersAreReplacedOnce(f *testing.F) {
	f.Add("{'k': {", "model.lr", "{{job_id}}")
	f.Fuzz(func(t *testing.T, around, key, value string) {
		spec := job.Spec{Command: job.Args(around + "{{" + key + "}}" + around), Sweep: &job.Sweep{Grid: []job.Axis{{Key: key, Values: []string{value}}}}}
		if spec.Validate() != nil || strings.Contains(around, "}}") {
			return
		}
		Expand(&spec, "id", "/checkpoints", spec.Sweep.Params(0))
		if spec.Command.Args[0] != around+value+around {
			t.Errorf("the argument became %q", spec.Command.Args[0])
		}
	})
}
