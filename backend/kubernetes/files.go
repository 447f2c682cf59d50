package kubernetes

import (
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// A File's Key is SOURCE:NAME. SOURCE is empty for a file in storage, and otherwise is a pod's UID.
// A pod's name would not do, since the pod that replaces it may have the same name but not its files.
const keySeparator = ":"

func withSource(source types.UID, files []job.File) []job.File {
	for i := range files {
		files[i].Key = string(source) + keySeparator + files[i].Key
	}
	return files
}

func countFiles(record jobdir.Record, set driver.FileSet) int {
	if set.Checkpoints {
		return record.CheckpointFiles
	}
	return record.ResultFiles
}

func (c *cluster) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	v, err := c.findWithRecords(ctx, id)
	if err != nil {
		return nil, err
	}
	if v.Record == nil {
		return nil, job.Errorf(job.ErrUnsupported, "%s was not made from a stint spec, so stint has none of its files", id)
	}
	return c.strategyOf(v).listFiles(ctx, v, set)
}

// listPodFiles joins the files in the job's running pods.
func (c *cluster) listPodFiles(ctx context.Context, v *view.Job, set driver.FileSet) ([]job.File, error) {
	for _, pod := range v.LostPods() {
		c.notifyOnce(pod.LossMessage() + ", so the files that only " + pod.Replica + " has cannot be fetched")
	}
	lists, err := parallel.Map(ctx, v.AgentPods(), func(ctx context.Context, pod *view.Pod) ([]job.File, error) {
		files, err := c.podTree(pod).ListFiles(ctx, v.ID(), set)
		if set.Checkpoints && pod.Rank > 0 {
			// Each pod has a checkpoint folder of its own.
			for i := range files {
				files[i].Path = path.Join(jobdir.OtherReplicas, pod.Replica, files[i].Path)
			}
		}
		return withSource(pod.UID, files), err
	})
	return slices.Concat(lists...), err
}

func (c *cluster) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	store, err := c.storeOfFile(ctx, id, file)
	if err != nil {
		return nil, err
	}
	return jobdir.Reader{Store: store}.OpenFile(ctx, id, withoutSource(file), offset)
}

// OpenCopy is OpenFile for a pull, which reads all of the file and checks it.
func (c *cluster) OpenCopy(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	store, err := c.storeOfFile(ctx, id, file)
	if err != nil {
		return nil, err
	}
	return jobdir.Reader{Store: storage.ForCopy(store, file.Size)}.OpenFile(ctx, id, withoutSource(file), offset)
}

// ParallelCopies returns how many small files a pull should ask for at once. Only those in storage may be in a bucket.
func (c *cluster) ParallelCopies(ctx context.Context, id string, files []job.File) (int, error) {
	i := slices.IndexFunc(files, func(file job.File) bool { return strings.HasPrefix(file.Key, keySeparator) })
	if i < 0 {
		return storage.ParallelInPipe, nil
	}
	store, err := c.storeOfFile(ctx, id, files[i])
	return storage.Parallel(store), err
}

func withoutSource(file job.File) job.File {
	_, file.Key, _ = strings.Cut(file.Key, keySeparator)
	return file
}

func (c *cluster) storeOfFile(ctx context.Context, id string, file job.File) (storage.Store, error) {
	source, _, _ := strings.Cut(file.Key, keySeparator)
	// Thousands of files may follow one listing, so their store is looked up once.
	return c.stores.get("files of "+id+" in "+source, func() (store storage.Store, _ func(), err error) {
		v, err := c.findWithPods(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		for _, pod := range v.AgentPods() {
			if string(pod.UID) == source {
				return c.podTree(pod).Store, nil, nil
			}
		}
		err = c.strategyOf(v).readTree(ctx, v, func(tree jobdir.Reader) error {
			store = tree.Store
			return nil
		})
		if store == nil && err == nil {
			err = job.Errorf(job.ErrNotFound, "%s of %s went with its pod", file.Path, id)
		}
		return store, nil, err
	})
}

func partAnnotation(part job.Part) string { return layout.AnnotationPulled + "-" + string(part) }

func (c *cluster) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil {
		return nil, err
	}
	var parts []job.Part
	for _, part := range job.Parts() {
		// In early releases the mark for the whole job covered only its results. Those had no ephemeral jobs.
		ephemeral := v.Record != nil && v.Record.Ephemeral
		covered := ephemeral || part == job.PartResults
		implied := covered && v.Pulled()
		if implied || v.Marked(partAnnotation(part)) {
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
		return kube.Optional(c.strategyOf(v).annotate(ctx, v, marks))
	}
	pulled := kube.Fields{v.OwnKey(layout.AnnotationPulled): "true"}
	if v.Trial != view.NoTrial {
		pulled[layout.AnnotationSummary] = nil // the sweep's summary must be computed again
	}
	if v.Record.Ephemeral {
		// Each trial has marks of its own, and an object has only so much room for them.
		for _, part := range job.Parts() {
			pulled[v.OwnKey(partAnnotation(part))] = nil
		}
	}
	if err := kube.Optional(c.strategyOf(v).annotate(ctx, v, pulled)); err != nil {
		return err
	}
	return c.strategyOf(v).afterPull(ctx, v)
}
