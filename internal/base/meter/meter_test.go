package meter

import (
	"fmt"
	"testing"
)

func TestUploadsAreOneTaskUntilTheLastEnds(t *testing.T) {
	var reports []string
	uploads := New(func(_ string, done, total int64) { reports = append(reports, fmt.Sprint(done, "/", total)) })
	first := uploads.Begin(100)
	second := uploads.Begin(50)
	first.Expect(20)
	first.Reach(20)
	first.End()
	second.Add(60)
	second.End()
	second.Add(1)
	uploads.Begin(5).End()
	if got, want := fmt.Sprint(reports), "[0/100 0/150 0/70 20/70 20/70 80/81 80/80 0/5 0/0]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
