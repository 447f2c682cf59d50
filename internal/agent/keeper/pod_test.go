package keeper

import (
	"fmt"
	"testing"
	"time"

	"github.com/stintml/stint/internal/protocol/stranded"
)

func TestAPodThatWillNotRunAgainIsReleasedOnceItsJobHasEnded(t *testing.T) {
	for name, c := range map[string]struct {
		index, replicas, failed string
		evicted, want           bool
	}{
		"rank 0 has ended":         {index: "1", replicas: "2", failed: "0", want: true},
		"rank 0 still runs":        {index: "1", replicas: "2"},
		"its trial has ended":      {index: "5", replicas: "2", failed: "0,2-4", want: true},
		"another trial has ended":  {index: "5", replicas: "2", failed: "0-3"},
		"it may hold files":        {index: "1", failed: "0"},
		"it is alone, and evicted": {index: "0", evicted: true, want: true},
	} {
		pod := jobPod{Metadata: metadata{Annotations: map[string]string{annotationIndex: c.index, stranded.AnnotationReplicas: c.replicas}}}
		if c.evicted {
			pod.Metadata.DeletionTimestamp = new(time.Now().Add(-time.Hour))
		}
		var owner batchJob
		owner.Status.FailedIndexes = c.failed
		if release, replace := pod.judgeIn(&owner); release != c.want || replace {
			t.Errorf("%s: release is %t, and replace is %t", name, release, replace)
		}
	}
}

func FuzzHasIndex(f *testing.F) {
	f.Add("1,3-5", uint16(4))
	f.Fuzz(func(t *testing.T, list string, index uint16) {
		if list = fmt.Sprintf("%s,%d", list, index); !hasIndex(list, int(index)) {
			t.Errorf("%d is not found in %q", index, list)
		}
	})
}
