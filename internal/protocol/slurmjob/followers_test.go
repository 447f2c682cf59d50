package slurmjob

import (
	"slices"
	"testing"
)

func FuzzParseFollowers(f *testing.F) {
	f.Add("9|/s/jobs/network/work\n10|/s\n")
	f.Fuzz(func(t *testing.T, others string) {
		got := ParseFollowers("7|/s/jobs/net/work/a\n7|/s/jobs/net/work/a\n8|/s/jobs/net.3/work\n9|/s/jobs/network/work\n"+others, "net")
		if !slices.Equal(got[:2], []string{"7", "8"}) || len(got) > 2+len(others)/len("|/jobs/net/") {
			t.Errorf("the followers are %q", got)
		}
	})
}
