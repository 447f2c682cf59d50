package cli

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stintml/stint/job"
)

func FuzzFlagValues(f *testing.F) {
	for _, seed := range []string{"500m", "Inf", "lr=1,,2", "worker=2", "2:4", "7d", "2026-01-02 15:04"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if moment, err := parseMoment(text); err == nil && moment.After(time.Now()) && len(text) < len(time.DateOnly) {
			t.Errorf("the age %q lies ahead", text)
		}
		for _, edit := range []func(*job.Spec, string) error{
			setAxis, setRole,
			set(asCPUs, func(s *job.Spec) *float64 { return &s.Resources.CPUs }),
			set(job.ParseNodes, func(s *job.Spec) *job.Nodes { return &s.Nodes }),
		} {
			spec := job.Spec{Command: job.Args("true"), Framework: job.PyTorch}
			if edit(&spec, text) != nil || spec.Validate() != nil {
				continue
			}
			var back job.Spec
			data, err := json.Marshal(spec)
			if err != nil || json.Unmarshal(data, &back) != nil || back.Validate() != nil || back.Nodes != spec.Nodes {
				t.Errorf("%q gives a spec that cannot be stored: %s (%v)", text, data, err)
			}
		}
	})
}
