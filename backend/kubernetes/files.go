package kubernetes

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/agent/control"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// A File's Key is POD:NAME, or :NAME for one in storage.
const keySeparator = ":"

func keyed(pod string, files []job.File) []job.File {
	for i := range files {
		files[i].Key = pod + keySeparator + files[i].Key
	}
	return files
}

func (c *cluster) studyFiles(ctx context.Context, id string) (*view.Job, *job.Status, error) {
	v, err := c.study(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	if v.Made == nil {
		return nil, nil, job.Errorf(job.ErrUnsupported, "%s was not made from a stint spec, so stint has none of its files", id)
	}
	return v, v.Status(), nil
}

// fromPods joins what each pod's own tree gives.
func fromPods[T any](ctx context.Context, c *cluster, pods []*view.Member, read func(context.Context, jobdir.Reader, *view.Member) ([]T, error)) ([]T, error) {
	lists, err := parallel.Map(ctx, pods, func(ctx context.Context, m *view.Member) ([]T, error) {
		return read(ctx, jobdir.Reader{Store: c.podTree(m, layout.RootDir)}, m)
	})
	return slices.Concat(lists...), err
}

func (c *cluster) Results(ctx context.Context, id string) ([]job.File, error) {
	v, status, err := c.studyFiles(ctx, id)
	if err != nil || status.Attempt == 0 {
		return nil, err
	}
	pods := v.AgentPods()
	if status.State.Final() {
		h := v.History(true)
		count := func(rank int) int { return h.Record(h.Latest, rank).ResultFiles }
		some := slices.ContainsFunc(status.Replicas, func(r job.Replica) bool { return count(r.Rank) > 0 })
		counted := h.LastVerdict() != nil && status.Reason != job.ReasonLost && status.Reason != job.ReasonOutOfMemory
		if pods = slices.DeleteFunc(pods, func(m *view.Member) bool { return count(m.Rank) == 0 }); v.Made.Storage != "" {
			pods = nil
		}
		switch {
		case !some && (counted || v.Made.Storage == ""), v.Made.Storage == "" && v.Trial != view.NoTrial:
			return nil, nil
		case v.Made.Storage == "" && len(pods) == 0:
			return nil, job.Errorf(job.ErrNotFound, "the files of %s went with its pod: to keep them, give the target a storage (pvc://CLAIM/PATH or s3://BUCKET/PREFIX)", id)
		}
	}
	if len(pods) > 0 {
		return fromPods(ctx, c, pods, func(ctx context.Context, tree jobdir.Reader, m *view.Member) ([]job.File, error) {
			files, err := tree.Results(ctx, id)
			// Rank 0 also holds its peers' records, but not their files.
			files = slices.DeleteFunc(files, func(f job.File) bool { return !strings.Contains(f.Key, "/"+m.Replica+"/"+jobdir.FilesDir+"/") })
			return keyed(m.Name, files), err
		})
	}
	if v.Made.Storage == "" {
		return nil, nil
	}
	store, err := c.storageOf(ctx, v)
	if err != nil {
		return nil, err
	}
	files, err := jobdir.Reader{Store: store}.Results(ctx, id)
	return keyed("", files), err
}

func (c *cluster) Checkpoints(ctx context.Context, id string) ([]job.File, error) {
	v, status, err := c.studyFiles(ctx, id)
	if err != nil || status.Attempt == 0 {
		return nil, err
	}
	pods := v.AgentPods()
	if v.Made.Storage == "" {
		if len(pods) == 0 {
			return nil, job.Errorf(job.ErrNotFound, "the checkpoints of %s went with its pod: to keep them, give the target a storage", id)
		}
		files, err := jobdir.Reader{Store: c.podTree(pods[0], layout.RootDir)}.Checkpoints(ctx, id)
		return keyed(pods[0].Name, files), err
	}
	if status.State == job.Running {
		c.tellAll(ctx, v, control.Sync)
	}
	store, err := c.storageOf(ctx, v)
	if err != nil {
		return nil, err
	}
	files, err := jobdir.Reader{Store: store}.Checkpoints(ctx, id)
	return keyed("", files), err
}

func (c *cluster) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	source, name, _ := strings.Cut(file.Key, keySeparator)
	file.Key = name
	// Thousands of files may follow one listing, so the way to them is found once.
	store, err := c.session("files of "+id+" in "+source, func() (storage.Store, func(), error) {
		v, err := c.look(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		for _, m := range v.AgentPods() {
			if m.Name == source {
				return c.podTree(m, layout.RootDir), nil, nil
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

func (c *cluster) MarkPulled(ctx context.Context, id string) error {
	v, err := c.look(ctx, id)
	if err != nil || v.Made == nil {
		return err
	}
	pulled := kube.Fields{v.OwnKey(layout.AnnotationPulled): "true"}
	if v.Trial != view.NoTrial {
		pulled[layout.AnnotationSummary] = nil // the sweep's is worked out again
	}
	if err := kube.Optional(c.annotate(ctx, v, pulled)); err != nil {
		return err
	}
	if v.Made.Storage != "" {
		return nil
	}
	c.uncollected.Delete(id)
	c.tellAll(ctx, v, control.Release)
	return ctx.Err()
}
