package causes

import "testing"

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
