package oci

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/oracle/oci-go-sdk/v65/datascience"
)

// Buckets and compartments hold this file and these tags for as long as users keep their jobs.
func TestVersion1StillOpens(t *testing.T) {
	const stored = `{"version":1,"createdAt":"2026-01-02T03:04:05Z","spec":{"id":"j1","name":"My job"},"token":"t",` +
		`"secrets":["A"],"gpus":2,"noAgent":true,"compartment":"c","job":"j","runs":["r"]}`
	f := newFixture(t)
	must(t, f.bucket.Put(t.Context(), "jobs/j1/oci.json", strings.NewReader(stored)))
	tags := map[string]string{"stint-id": "j1", "stint-storage": "oci://jobs@space/stint"}
	j, err := f.FindOwn(t.Context(), f.stintID(run{JobRunSummary: datascience.JobRunSummary{FreeformTags: tags}}))
	must(t, err)
	if again, _ := json.Marshal(j.Record); string(again) != stored {
		t.Errorf("%s\nbecame\n%s", stored, again)
	}
}
