package kubernetes

import (
	"context"
	"errors"
	"iter"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/logframe"
	"github.com/stintml/stint/job"
)

// podEvents yields what an agent wrote to its container's log.
func (c *cluster) podEvents(ctx context.Context, pod *view.Pod, opts kube.LogOptions) iter.Seq2[logframe.Event, error] {
	return func(yield func(logframe.Event, error) bool) {
		var decoder logframe.Decoder
		for line, err := range c.api.LogLines(ctx, pod.Pod, opts) {
			var events []logframe.Event
			if err == nil {
				events, err = decoder.Feed(line.Time, line.Text)
			}
			if err != nil {
				yield(logframe.Event{}, err)
				return
			}
			for _, event := range events {
				if event.Attempt > 0 && !yield(event, nil) {
					return
				}
			}
		}
	}
}

// rotated reports whether the node has dropped the start of a pod's log, which may leave nothing at all.
func (c *cluster) rotated(ctx context.Context, pod *view.Pod) bool {
	// The kubelet looks at the sizes of logs every ten seconds.
	if running := pod.State().Running; running != nil && time.Since(running.StartedAt.Time).Abs() < 3*time.Second {
		return false
	}
	head, err := c.api.Fetch(ctx, kube.Request{Path: kube.Pods.Path(pod.Namespace, pod.Name, "log"), Once: true,
		Query: url.Values{"container": {pod.Container}, "limitBytes": {strconv.Itoa(logframe.MaxLine)}}})
	var decoder logframe.Decoder
	for line := range strings.Lines(string(head)) {
		if events, _ := decoder.Feed(time.Time{}, line); len(events) > 0 && events[0].Attempt > 0 { // reading the log reports an error
			return events[0].Chunk.Offset > 0
		}
	}
	return err == nil
}

// podRecords passes on the records in a pod's log. Those that it has lost come from the pod's own tree.
func (c *cluster) podRecords(ctx context.Context, id string, pod *view.Pod, opts kube.LogOptions, each func(jobdir.Record)) error {
	fromTree := func() {
		if !pod.Running() || !c.rotated(ctx, pod) {
			return
		}
		records, _ := jobdir.Reader{Store: c.podTree(pod, layout.RootDir)}.AllRecords(ctx, id) // the rest of the log still tells something
		for _, record := range records {
			if record.Name == pod.Replica {
				each(record)
			}
		}
	}
	if opts.Tail == 0 {
		fromTree()
	}
	empty := true
	for event, err := range c.podEvents(ctx, pod, opts) {
		if errors.Is(err, job.ErrUnavailable) && pod.Ended() {
			return nil // its node is gone
		} else if err != nil {
			return kube.Optional(err)
		}
		if event.Record != nil {
			each(*event.Record)
		}
		empty = empty && event.Record == nil && len(event.Chunk.Data) == 0
	}
	// A rotation may have taken the last record with all the rest.
	if opts.Tail > 0 && empty {
		fromTree()
	}
	return nil
}
