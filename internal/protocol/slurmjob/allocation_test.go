package slurmjob

import (
	"testing"
	"time"
)

func TestParseAllocation(t *testing.T) {
	start, end := time.Unix(100, 0), time.Unix(200, 0)
	for line, want := range map[string]Allocation{
		"RUNNING|100|200|N/A|None|\nRUNNING|100|300|N/A|None|": {State: "RUNNING", Start: start, End: end},
		"RUNNING|100|NONE|50|None|":                            {State: "RUNNING", Start: start},
		"RUNNING|100|200|150|None|":                            {State: "RUNNING", Start: start, End: end, Preempted: true},
		"COMPLETING|100|200|N/A|TimeLimit|":                    {State: "COMPLETING", Start: start, End: end, TimedOut: true},
		"COMPLETING|100|200|N/A|None|":                         {State: "COMPLETING", Start: start, End: end},
	} {
		if got, err := ParseAllocation(line); err != nil || got != want {
			t.Errorf("%q gave %+v, %v", line, got, err)
		}
	}
}

func FuzzParseAllocation(f *testing.F) {
	f.Add("RUNNING|100|200|N/A|None|")
	f.Add("")
	f.Fuzz(func(t *testing.T, out string) {
		if a, err := ParseAllocation(out); err == nil && a.State == "RUNNING" && a.TimedOut {
			t.Errorf("a job that runs has timed out: %q", out)
		}
	})
}
