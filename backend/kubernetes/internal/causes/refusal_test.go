package causes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func TestAQuotaThatCountsWhatAPodLeavesOutNamesTheSettings(t *testing.T) {
	for missing, want := range map[string]string{
		"limits.cpu for: main":                            "kubernetes.cpuLimit",
		"limits.memory for: main; requests.cpu for: main": "--cpus and --memory",
		"cpu for: main; limits.cpu for: main":             "--cpus and kubernetes.cpuLimit",
	} {
		want = "set " + want + ", which the namespace's quota counts"
		if got := RefusalFix("failed quota: cpu-limit: must specify " + missing); got != want {
			t.Errorf("%s: got %q, want %q", missing, got, want)
		}
	}
}

const overQuota = `Error creating: pods "a-0-x7k2p" is forbidden: exceeded quota: rq, requested: pods=1,requests.nvidia.com/gpu=%d, ` +
	`used: pods=9,requests.nvidia.com/gpu=3, limited: pods=9,requests.nvidia.com/gpu=4`

func TestAPodWaitsOnlyForAQuotaThatCanHoldIt(t *testing.T) {
	if cause := OfRefusal(fmt.Sprintf(overQuota, 4)); cause.Permanent || cause.Reason != job.ReasonQuota || strings.Contains(cause.Message, "x7k2p") {
		t.Errorf("4 GPUs: got %+v", cause)
	}
	const want = "it can never fit: each pod needs 6 GPUs, and the namespace's quota rq allows 4 GPUs in all (requests.nvidia.com/gpu)"
	if cause := OfRefusal(fmt.Sprintf(overQuota, 6)); !cause.Permanent || cause.Message != want {
		t.Errorf("6 GPUs: got %+v", cause)
	}
}

func TestARatioIsGivenAsANumber(t *testing.T) {
	got := RefusalFix("memory max limit to request ratio per Container is 1500m, but provided ratio is 4.000000")
	if !strings.HasSuffix(got, "kubernetes.memoryLimit, with the limit at most 1.5 times --memory") {
		t.Errorf("got %q", got)
	}
}

func FuzzRefusal(f *testing.F) {
	f.Add(fmt.Sprintf(overQuota, 6))
	f.Add("cpu max limit to request ratio per Pod is 4")
	f.Fuzz(func(t *testing.T, message string) {
		if ObjectQuotaFix(message)+AboveQuota(message) != "" && OfRefusal(message).Reason == PodRefused {
			t.Errorf("%q is a quota's refusal, and is not told as one", message)
		}
	})
}
