package stint_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stintml/stint/job"
)

// scriptedDeletes answers each delete with its next reply.
type scriptedDeletes struct {
	*fakeDriver
	replies []error
}

func (d *scriptedDeletes) Delete(context.Context, string) error {
	reply := d.replies[0]
	d.replies = d.replies[1:]
	return reply
}

func TestADeleteOutlastsACut(t *testing.T) {
	for name, test := range map[string]struct {
		replies []error
		want    error
	}{
		"the request is lost": {replies: []error{job.ErrUnavailable, nil}},
		"the reply is lost":   {replies: []error{job.ErrUnavailable, job.ErrNotFound}},
		"it was gone before":  {replies: []error{job.ErrNotFound}, want: job.ErrNotFound},
		"it is refused":       {replies: []error{job.ErrUnavailable, job.ErrForbidden}, want: job.ErrForbidden},
	} {
		d := &scriptedDeletes{fakeDriver: &fakeDriver{}, replies: test.replies}
		client, _ := open(t, d, t.TempDir())
		j, err := client.Find(t.Context(), "one")
		if err != nil {
			t.Fatal(err)
		}
		if err := j.Delete(t.Context()); !errors.Is(err, test.want) || len(d.replies) > 0 {
			t.Errorf("%s: got %v with %v to come, want %v", name, err, d.replies, test.want)
		}
	}
}
