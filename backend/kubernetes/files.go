package kubernetes

import (
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// A File's Key is POD:NAME, or :NAME for one in storage. POD is the UID, since a pod that
// replaces a lost one may have its name but not its files.
const keySeparator = ":"

func keyed(pod string, files []job.File) []job.File {
	for i := range files {
		files[i].Key = pod + keySeparator + files[i].Key
	}
	return files
}

func (c *cluster) findFiles(ctx context.Context, id string) (*view.Job, *job.Status, error) {
	v, err := c.findWithRecords(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	if v.Record == nil {
		return nil, nil, job.Errorf(job.ErrUnsupported, "%s was not made from a stint spec, so stint has none of its files", id)
	}
	return v, v.Status(), nil
}

// fromPods joins what each pod's own tree gives.
func fromPods[T any](ctx context.Context, c *cluster, pods []*view.Pod, read func(context.Context, jobdir.Reader, *view.Pod) ([]T, error)) ([]T, error) {
	lists, err := parallel.Map(ctx, pods, func(ctx context.Context, pod *view.Pod) ([]T, error) {
		return read(ctx, jobdir.Reader{Store: c.podTree(pod, layout.RootDir)}, pod)
	})
	return slices.Concat(lists...), err
}

// fromStorage lists files in the job's storage.
func (c *cluster) fromStorage(ctx context.Context, v *view.Job, list func(jobdir.Reader) ([]job.File, error)) ([]job.File, error) {
	store, err := c.storageOf(ctx, v)
	if err != nil {
		return nil, err
	}
	files, err := list(jobdir.Reader{Store: store})
	return keyed("", files), err
}

// neverRan reports whether it is known that no attempt has begun. With no storage, a pod that was lost takes that knowledge with it.
func neverRan(v *view.Job, status *job.Status) bool {
	return status.Attempt == 0 && (!v.Record.Ephemeral || status.Reason != job.ReasonLost)
}

// leftNone reports whether the records of an ended job show that count is 0 for every replica
// in every attempt. That spares a look into the storage, which for a claim takes a pod.
func leftNone(v *view.Job, status *job.Status, count func(jobdir.Record) int) bool {
	if !status.State.Final() {
		return false
	}
	h := v.History(true)
	if v.Record.Storage == "" && h.Record(h.Latest, 0).NoneLeft {
		return true
	}
	if v.Record.Ephemeral && status.Reason != job.ReasonCannotStart && status.Reason != job.ReasonSetupFailed {
		// With no storage, a replica that has left no count may have had files.
		uncounted := func(r job.Replica) bool {
			hasAgent := r.Rank == 0 || !v.Record.OperatorLed // Spark's executors have none
			return hasAgent && r.State != job.Queued && !h.Record(h.Latest, r.Rank).Counted
		}
		if h.Latest == 0 || slices.ContainsFunc(status.Replicas, uncounted) {
			return false
		}
	}
	for attempt := 1; attempt <= h.Latest; attempt++ {
		for _, replica := range status.Replicas {
			if record := h.Record(attempt, replica.Rank); count(record) > 0 || !record.Counted && v.Record.Storage != "" {
				return false
			}
		}
	}
	// An earlier attempt may have had other replicas.
	return h.Latest == 1 || v.Record.Storage == ""
}

func (c *cluster) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	if set.Checkpoints {
		return c.Checkpoints(ctx, id)
	}
	return c.results(ctx, id, func(tree jobdir.Reader) ([]job.File, error) { return tree.ListFiles(ctx, id, set) })
}

func (c *cluster) results(ctx context.Context, id string, list func(jobdir.Reader) ([]job.File, error)) ([]job.File, error) {
	v, status, err := c.findFiles(ctx, id)
	if err != nil || neverRan(v, status) || leftNone(v, status, func(r jobdir.Record) int { return r.ResultFiles }) {
		return nil, err
	}
	pods := v.AgentPods()
	switch {
	case v.Record.Storage == "" && status.State.Final() && len(pods) == 0:
		return nil, errWentWithPod(v, "files")
	case v.Record.Storage != "" && status.State != job.Running:
		return c.fromStorage(ctx, v, list)
	}
	// A pod's own files are newer than a bucket's copy. With a claim it has none, since the job works there.
	files, err := fromPods(ctx, c, pods, func(_ context.Context, tree jobdir.Reader, pod *view.Pod) ([]job.File, error) {
		files, err := list(tree)
		return keyed(string(pod.UID), files), err
	})
	if err != nil || len(files) > 0 || v.Record.Storage == "" {
		return files, err
	}
	return c.fromStorage(ctx, v, list)
}

func (c *cluster) Checkpoints(ctx context.Context, id string) ([]job.File, error) {
	v, status, err := c.findFiles(ctx, id)
	if err != nil || neverRan(v, status) {
		return nil, err
	}
	if leftNone(v, status, func(r jobdir.Record) int { return r.CheckpointFiles }) {
		return nil, nil
	}
	if v.Record.Storage != "" {
		if status.State == job.Running {
			c.callAgents(ctx, v, control.Sync)
		}
		return c.fromStorage(ctx, v, func(tree jobdir.Reader) ([]job.File, error) { return tree.Checkpoints(ctx, id) })
	}
	pods := v.AgentPods()
	if len(pods) == 0 {
		return nil, errWentWithPod(v, "checkpoints")
	}
	// Each pod has a checkpoint folder of its own.
	return fromPods(ctx, c, pods, func(ctx context.Context, tree jobdir.Reader, pod *view.Pod) ([]job.File, error) {
		files, err := tree.Checkpoints(ctx, id)
		for i := 0; i < len(files) && pod.Rank > 0; i++ {
			files[i].Path = path.Join(jobdir.OtherReplicas, pod.Replica, files[i].Path)
		}
		return keyed(string(pod.UID), files), err
	})
}

func (c *cluster) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	source, name, _ := strings.Cut(file.Key, keySeparator)
	file.Key = name
	// Thousands of files may follow one listing, so the way to them is found once.
	store, err := c.session("files of "+id+" in "+source, func() (storage.Store, func(), error) {
		v, err := c.findWithPods(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		for _, pod := range v.AgentPods() {
			if string(pod.UID) == source {
				return c.podTree(pod, layout.RootDir), nil, nil
			}
		}
		if v.Storage().URI == "" {
			return nil, nil, job.Errorf(job.ErrNotFound, "%s of %s went with its pod", file.Path, id)
		}
		store, err := c.storageOf(ctx, v)
		return store, nil, err
	})
	if err != nil {
		return nil, err
	}
	return jobdir.Reader{Store: store}.OpenFile(ctx, id, file, offset)
}

func partAnnotation(part job.Part) string { return layout.AnnotationPulled + "-" + string(part) }

func (c *cluster) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil {
		return nil, err
	}
	var parts []job.Part
	for _, part := range job.Parts() {
		// The mark for the whole job once stood for its results alone, though never on a job that is described as ephemeral.
		implied := part == job.PartResults || v.Record != nil && v.Record.Ephemeral
		if v.Marked(partAnnotation(part)) || implied && v.Pulled() {
			parts = append(parts, part)
		}
	}
	return parts, nil
}

func (c *cluster) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	v, err := c.findWithPods(ctx, id)
	if err != nil || v.Record == nil {
		return err
	}
	if len(parts) > 0 {
		marks := kube.Fields{}
		for _, part := range parts {
			marks[v.OwnKey(partAnnotation(part))] = "true"
		}
		return kube.Optional(c.annotate(ctx, v, marks))
	}
	pulled := kube.Fields{v.OwnKey(layout.AnnotationPulled): "true"}
	if v.Trial != view.NoTrial {
		pulled[layout.AnnotationSummary] = nil // the sweep's is worked out again
	}
	if v.Record.Ephemeral {
		// Each trial has marks of its own, and an object has only so much room for them.
		for _, part := range job.Parts() {
			pulled[v.OwnKey(partAnnotation(part))] = nil
		}
	}
	if err := kube.Optional(c.annotate(ctx, v, pulled)); err != nil {
		return err
	}
	if v.Record.Storage != "" {
		return nil
	}
	c.uncollected.Delete(id)
	return c.release(ctx, v)
}
