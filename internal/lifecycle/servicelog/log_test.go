package servicelog

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/logframe"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// framed returns what an agent sends to the log service in an attempt.
func framed(attempt int, output string) string {
	var lines strings.Builder
	encoder := logframe.NewEncoder(&lines, logframe.Options{})
	_ = encoder.Begin(attempt, "main-0")
	_, _ = io.WriteString(encoder, output)
	_ = encoder.Flush()
	return lines.String()
}

func TestLogComesFromWhereItIsWhole(t *testing.T) {
	for name, c := range map[string]struct {
		service, stored string
		size            int64
		reason          job.Reason
		want            string
	}{
		"the bucket, once it is complete":       {service: framed(1, "one\n"), stored: "one\ntwo", size: 7, want: "one\ntwo"},
		"the service, after a killed agent":     {service: framed(1, "one\n\n two") + framed(2, "later\n"), stored: "one\n", size: 4, reason: job.ReasonLost, want: "one\n\n two"},
		"the service, after a failed upload":    {service: framed(1, "one\ntwo"), stored: "one\n", size: 7, want: "one\ntwo"},
		"the bucket, when the service has none": {stored: "one\n", want: "one\n"},
		"the container, when no agent ran":      {service: "exec format error\n", want: "exec format error\n"},
		"not the container, when one did":       {service: "banner\n" + framed(1, "one\n"), want: "one\n"},
	} {
		t.Run(name, func(t *testing.T) {
			store := storage.NewDir(t.TempDir())
			record := &jobdir.Record{Job: "j", Attempt: 1, Replica: job.Replica{Name: "main-0", State: job.Failed, Reason: c.reason}, LogSize: c.size}
			if err := errors.Join(jobdir.WriteRecord(t.Context(), store, record),
				store.Put(t.Context(), path.Join(jobdir.Replica("j", 1, "main-0"), jobdir.LogFile), strings.NewReader(c.stored))); err != nil {
				t.Fatal(err)
			}
			log := Log{
				Store: store,
				Ended: func(context.Context) (*time.Time, error) { return new(time.Time), nil },
				Fetch: func(_ context.Context, emit func(Line) error) (err error) {
					for line := range strings.Lines(c.service) {
						err = errors.Join(err, emit(Line{Text: strings.TrimSuffix(line, "\n")}))
					}
					c.service = ""
					return err
				},
			}
			got := ""
			for chunk, err := range log.Read(t.Context(), "j", driver.LogRequest{Attempt: 1, Replica: "main-0", Follow: true}) {
				if err != nil || chunk.Offset != int64(len(got)) {
					t.Fatalf("after %q came %+v, %v", got, chunk, err)
				}
				got += string(chunk.Data)
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
