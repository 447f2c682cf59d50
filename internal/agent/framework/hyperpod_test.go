package framework

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/job"
)

func TestWhenALauncherIsDismissed(t *testing.T) {
	const never = -1
	twoMinutes := job.Duration(2 * time.Minute)
	for name, c := range map[string]struct {
		options job.HyperPod
		// states has "OWN/MASTER" for each minute. The last one stays.
		states string
		want   int
	}{
		"finished":                   {states: "running/running completed/completed", want: 6},
		"finished before rank 0":     {states: strings.Repeat("completed/running ", 20) + "completed/completed", want: 25},
		"finished, and rank 0 gone":  {states: "completed/", want: 5},
		"at work after rank 0 ended": {states: "running/completed running/", want: never},
		"failed":                     {states: "faulted/running", want: 5},
		"failed and restarted":       {states: "faulted/faulted faulted/faulted ready/ready running/running", want: never},
		"stuck after rank 0 failed":  {states: "running/faulted running/", want: 5},
		"rank 0 was replaced":        {states: "running/faulted ready/ running/", want: never},
		"waits for a new node":       {states: "running/running ready/", want: never},
		"waits past faultDeadline":   {job.HyperPod{FaultDeadline: twoMinutes}, "running/running ready/", 9},
		"a spare":                    {job.HyperPod{FaultDeadline: twoMinutes, Spares: 1}, "running/running ready/", never},
		"past activeDeadline":        {job.HyperPod{ActiveDeadline: twoMinutes}, "running/running", 8},
		"a shorter wait":             {job.HyperPod{ExitAfter: twoMinutes}, "completed/", 2},
	} {
		start := time.Now()
		watch := newLauncherWatch(&job.Spec{Kubernetes: &job.Kubernetes{HyperPod: &c.options}}, start)
		states := strings.Fields(c.states)
		got := never
		for minute := 0; minute < 60 && got == never; minute++ {
			own, master, _ := strings.Cut(states[min(minute, len(states)-1)], "/")
			if watch.isOver(start.Add(time.Duration(minute)*time.Minute), own, master) != "" {
				got = minute
			}
		}
		if got != c.want {
			t.Errorf("%s: dismissed in minute %d, want %d", name, got, c.want)
		}
	}
}

func TestTheUsersOwnLauncherGetsTheGrace(t *testing.T) {
	got := withShutdownFlags([]string{"/bin/hyperpodrun", "--nnodes=4", "train.py"}, []string{"hyperpodrun", "--nnodes=2", "--shutdown-timeout=90"})
	if !slices.Equal(got, []string{"/bin/hyperpodrun", "--shutdown-timeout=90", "--nnodes=4", "train.py"}) {
		t.Errorf("got %q", got)
	}
}
