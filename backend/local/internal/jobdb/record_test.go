package jobdb

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// A job may be queued or running while stint is upgraded, so every stored name must survive.
func TestARunningJobsRecordKeepsItsStoredNames(t *testing.T) {
	const stored = `{
		"demand": {"replicas": [{"name": "main-0", "role": "main", "rank": 0}], "limit": 5, "maxParallel": 2},
		"launch": {"agent": "/bin/stint-agent", "umask": 18},
		"after": ["first"], "notifies": true, "notBefore": "2026-01-02T03:00:00Z", "leftFiles": true, "unpulledTrials": 1,
		"stop": {"reason": "Cancelled", "message": "by hand", "at": "2026-01-02T03:04:00Z"},
		"run": {"since": "2026-01-02T03:01:00Z", "workers": 2, "agents": [{
			"name": "worker-1", "role": "worker", "rank": 1, "milliCpus": 500, "memory": 1024, "gpus": {"count": 1, "from": 3},
			"token": "T", "devices": 2, "joined": "2026-01-02T03:02:00Z", "ended": true, "failure": "it was killed"
		}]}
	}`
	var record JobRecord
	check(t, json.Unmarshal([]byte(stored), &record))
	written, err := json.Marshal(record)
	check(t, err)
	var want, got map[string]any
	check(t, json.Unmarshal([]byte(stored), &want))
	check(t, json.Unmarshal(written, &got))
	delete(got, "status")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-stored +written):\n%s", diff)
	}
}
