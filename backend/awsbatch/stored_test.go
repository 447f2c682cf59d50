package awsbatch

import (
	"encoding/json"
	"testing"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

// keepsAll checks that each field of a stored file is still read, and written under the same name.
func keepsAll[T any](t *testing.T, stored string) *T {
	t.Helper()
	value, err := jobdir.Decode[T]("stored", []byte(stored))
	if again, _ := json.Marshal(value); err != nil || string(again) != stored {
		t.Fatalf("%s\nbecame\n%s, %v", stored, again, err)
	}
	return value
}

// Buckets and queues hold these files and names for as long as users keep their jobs.
func TestVersion1StillOpens(t *testing.T) {
	m := keepsAll[record](t, `{"version":1,"createdAt":"2026-01-02T03:04:05Z","spec":{"id":"j1","name":"My job"},"nonce":"n0nce1","native":true}`)
	keepsAll[savedJob](t, `{"version":1,"id":"i","arn":"a","name":"n","status":"FAILED","reason":"r","terminated":true,"share":"s",`+
		`"createdAt":"2026-01-02T03:04:05Z","startedAt":"2026-01-02T03:04:06Z","stoppedAt":"2026-01-02T03:04:07Z",`+
		`"runs":[{"name":"t","startedAt":"2026-01-02T03:04:06Z","stoppedAt":"2026-01-02T03:04:07Z","reason":"r","preempted":true}],`+
		`"queue":"q","priority":0,"preemptions":1}`)
	got := [...]string{recordFile("j1"), savedJobFile("j1.2"), m.batchName("j1.2"), idInName(m.batchName("j1.2")), idTag}
	if got != [...]string{"batch/j1.json", "jobs/j1.2/batch.json", "my-job_stint_j1_n0nce1_2", "j1", "stint:id"} {
		t.Errorf("the names are %q", got)
	}
}
