package cli

import (
	"testing"
	"time"
)

func TestTheBar(t *testing.T) {
	const mib = 1 << 20
	all := tasks{}
	for _, step := range []struct {
		seconds     float64
		task        string
		done, total int64
		width       int
		want        string
	}{
		{0, "snapshot", 0, 100, 99, ""},
		{0.5, "input data", 0, 300, 99, ""},
		{2, "snapshot", 40, 100, 99, "stint: input data and 1 more [=                 ] 40.0 MiB of 400.0 MiB, 20.0 MiB/s, 18s left"},
		{2, "uploading", 0, 90, 79, "stint: uploading [          ] 0 B of 90.0 MiB, 0 B/s"},
		{5, "uploading", 30, 90, 79, "stint: uploading [===       ] 30.0 MiB of 90.0 MiB, 10.0 MiB/s, 6.0s left"},
		// The rate is that of the last few seconds.
		{10, "uploading", 35, 200, 66, "stint: uploading 35.0 MiB of 200.0 MiB, 1.0 MiB/s, 2m45s left"},
		{10, "uploading", 35, 200, 30, "stint: uploading 35.0 MiB of …"},
		// The tasks that fell silent are forgotten.
		{11, "uploading", 200, 200, 79, ""},
	} {
		now := time.Unix(0, int64(step.seconds*1e9))
		all.update(now, step.task, step.done*mib, step.total*mib)
		if got := all.line(now, step.width); got != step.want {
			t.Errorf("after %v s:\ngot  %q\nwant %q", step.seconds, got, step.want)
		}
	}
}
