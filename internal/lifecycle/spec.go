package lifecycle

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/stintml/stint/job"
)

// sweepSize returns the number of trials, or 0 for a job that is not a sweep.
func sweepSize(spec *job.Spec) int {
	if spec.Sweep == nil {
		return 0
	}
	return spec.Sweep.Len()
}

// RunIDs returns the IDs that a scheduler runs something for: the job's own, or its trials'.
func RunIDs(spec *job.Spec) []string {
	if spec.Sweep == nil {
		return []string{spec.ID}
	}
	return trialIDs(spec.ID, spec.Sweep.Len())
}

func trialIDs(sweep string, trials int) []string {
	ids := make([]string, trials)
	for i := range ids {
		ids[i] = job.TrialID(sweep, i)
	}
	return ids
}

// FieldsBesides names, as a job file does and after a prefix, the fields
// that are set in a spec or one of its sections and are not among those allowed.
func FieldsBesides(section any, prefix string, allowed ...string) []string {
	var set map[string]json.RawMessage
	data, _ := json.Marshal(section) // plain data
	_ = json.Unmarshal(data, &set)
	var names []string
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if !slices.Contains(allowed, name) {
			names = append(names, prefix+name)
		}
	}
	return names
}
