package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// noStorage is the strategy for a target with no storage. Code travels in Secrets, and a job's files are
// only in its pods. So the agents stay after the job has ended, until a client has pulled the files.
type noStorage struct{ *cluster }

const (
	setStorage = "give the target a storage (pvc://CLAIM/PATH or s3://BUCKET/PREFIX)"
	// minWaitForPull leaves time to pull the files of a job whose ttl is short.
	minWaitForPull = job.Duration(30 * time.Minute)
	// maxTrialsToPull is how many trials can be marked as pulled, one by one, in the 256 KiB that an object's annotations may take.
	maxTrialsToPull = 5000
)

// prepare refuses a job whose files would be deleted with its pods before anyone could pull them.
func (noStorage) prepare(r *render.Job) error {
	req := r.Request
	r.Plan.Site.Ephemeral = true
	r.Plan.Site.Attached = req.Attached
	if r.Options.TTL != nil {
		r.Plan.Site.Linger = max(*r.Options.TTL, minWaitForPull)
	}
	switch {
	case r.Spec.Resume != "":
		return job.Errorf(job.ErrUnsupported, "this target keeps no checkpoints to resume from: %s", setStorage)
	case req.Attached && r.HoldsFiles() && r.Spec.Sweep.Len() > maxTrialsToPull:
		return job.Errorf(job.ErrUnsupported, "with no storage the files of up to %d trials can be brought back: split the sweep, or %s, or add --no-results",
			maxTrialsToPull, setStorage)
	case req.Attached || r.Spec.NoResults || r.Spec.Output != "":
		return nil
	case req.RetryOf != "":
		return job.Errorf(job.ErrUnsupported, "this target has no storage, so the new job's files would go with its pod: "+
			"stay with it by `stint retry --follow`, or %s, or submit it anew with --no-results", setStorage)
	}
	return job.Errorf(job.ErrUnsupported, "this target has no storage, so a detached job's files would go with its pod: "+
		"stay attached (drop -d), or %s, or add --output-uri; if you want no files back, add --no-results", setStorage)
}

func (n noStorage) addBundle(ctx context.Context, r *render.Job, bundle driver.Bundle) error {
	if added, err := n.addInline(ctx, r, bundle); added || err != nil {
		return err
	}
	if bundle.Digest == r.Plan.Code.Repository {
		r.Plan.Code.Repository = ""
		n.target.Notify(fmt.Sprintf("git will not work in the job, though STINT_GIT_COMMIT is set: with its history the code packs to more than %sB; to send that too, %s",
			maxInline, setStorage))
		return nil
	}
	return job.Errorf(job.ErrInvalid, "the job's code and inputs pack to more than %sB, the most that travels without storage: list large files in .stintignore, or %s", maxInline, setStorage)
}

func (noStorage) layersFrom() int64 { return 0 }

func (noStorage) checkID(context.Context, *render.Job) error { return nil }

// stage remembers a job that this process will follow.
func (n noStorage) stage(_ context.Context, r *render.Job) (undo func(context.Context) error, err error) {
	if !r.Request.Attached {
		return nil, nil
	}
	n.attached.Store(r.Spec.ID, true)
	if r.HoldsFiles() {
		n.pullReminders.Store(r.Spec.ID, pullReminder(r))
	}
	return func(context.Context) error {
		n.pullReminders.Delete(r.Spec.ID)
		return nil
	}, nil
}

func (noStorage) commit(context.Context, *render.Job) error                            { return nil }
func (noStorage) outlivesPods() bool                                                   { return false }
func (noStorage) readTree(context.Context, *view.Job, func(jobdir.Reader) error) error { return nil }
func (noStorage) prune(context.Context, func(storage.Store) error) error               { return nil }

func (n noStorage) listFiles(ctx context.Context, v *view.Job, set driver.FileSet) ([]job.File, error) {
	status, h := v.StatusAndHistory()
	// A job whose pod was lost may have run, though it shows no attempt.
	lost := v.Record.Ephemeral && status.Reason == job.ReasonLost
	switch {
	case status.Attempt == 0 && !lost, status.State.Final() && leftNoFiles(v, status, h, set):
		return nil, nil
	case len(v.AgentPods()) > 0:
		return n.listPodFiles(ctx, v, set)
	case set.Checkpoints:
		return nil, errWentWithPod(v, "checkpoints")
	case status.State.Final():
		return nil, errWentWithPod(v, "files")
	}
	return nil, nil
}

// leftNoFiles reports whether the records of an ended job show that no replica had files of a set, in any attempt.
func leftNoFiles(v *view.Job, status *job.Status, h *view.History, set driver.FileSet) bool {
	if h.Record(h.Latest, 0).NoneLeft {
		return true
	}
	// A replica that did not count its files may have had some.
	uncounted := func(r job.Replica) bool {
		hasAgent := r.Rank == 0 || !v.Record.OperatorLed // Spark's executors have none
		return hasAgent && r.State != job.Queued && !h.Record(h.Latest, r.Rank).Counted
	}
	unknown := h.Latest == 0 || slices.ContainsFunc(status.Replicas, uncounted)
	if unknown && v.Record.Ephemeral && status.Reason != job.ReasonCannotStart && status.Reason != job.ReasonSetupFailed {
		return false
	}
	for attempt := 1; attempt <= h.Latest; attempt++ {
		if slices.ContainsFunc(status.Replicas, func(r job.Replica) bool { return countFiles(h.Record(attempt, r.Rank), set) > 0 }) {
			return false
		}
	}
	return true
}

// errWentWithPod explains why the files or the checkpoints of a job with no running pod cannot be had.
func errWentWithPod(v *view.Job, what string) error {
	gone := fmt.Sprintf("the %s of %s went with its pod", what, v.ID())
	switch {
	case v.Pulled():
		return job.Errorf(job.ErrNotFound, "%s once they had been pulled: to pull a job's files twice, %s", gone, setStorage)
	case v.Record.Output != "":
		return job.Errorf(job.ErrNotFound, "%s: look for their copies in its output, %s", gone, v.Record.Output)
	}
	return job.Errorf(job.ErrNotFound, "%s: to keep them, %s", gone, setStorage)
}

// pullReminder is for a submitter who leaves before the job's files were pulled.
func pullReminder(r *render.Job) string {
	id := r.Spec.ID
	limit := r.Plan.Site.Linger
	notice := fmt.Sprintf("the target has no storage, so once %s has ended its pod keeps its files, and its GPUs, ", id)
	if r.Spec.Sweep != nil {
		notice = fmt.Sprintf("the target has no storage, so each trial of %s that ends keeps its files in its pod, and its GPUs from the next trial, ", id)
	}
	switch {
	case r.Spec.Output != "":
		return notice + fmt.Sprintf("for %s or until `stint pull --all %s`; after that the files are only in %s", job.Duration(plan.ClientPatience), id, r.Spec.Output)
	case limit > 0:
		return notice + fmt.Sprintf("until `stint pull --all %s`; as the job has a ttl, the files are dropped after %s", id, limit)
	}
	return notice + fmt.Sprintf("until `stint pull --all %s` or `stint rm %[1]s`; if the pod is evicted first, the files go with it", id)
}

func (n noStorage) annotate(ctx context.Context, v *view.Job, annotations kube.Fields) error {
	return n.api.PatchMetadata(ctx, v.Path(), kube.Fields{"annotations": annotations})
}

// afterPull lets the agents exit. One that does not get the message would hold its node for ever, so that is an error.
func (n noStorage) afterPull(ctx context.Context, v *view.Job) error {
	n.pullReminders.Delete(v.ID())
	return parallel.Each(ctx, v.AgentPods(), func(ctx context.Context, pod *view.Pod) error {
		err := n.callAgent(v, pod, func(conn io.ReadWriteCloser) error { return control.Release(ctx, conn) })
		if err == nil || errors.Is(err, job.ErrState) {
			return nil
		}
		// An agent may exit before its reply arrives, so wait to see whether the pod ends.
		deadline := time.Now().Add(statusLag)
		return backoff.Poll(ctx, statusPause, statusPause, func() (bool, error) {
			if time.Now().After(deadline) {
				return false, fmt.Errorf("telling pod %s that its files are safe: %w", pod.Name, err)
			}
			now, err := n.api.Refresh(ctx, pod.Pod)
			return !now.Running(), err
		})
	})
}

func (n noStorage) remove(_ context.Context, v *view.Job) error {
	n.pullReminders.Delete(v.ID())
	return nil
}

func (noStorage) doctor(context.Context) job.Check {
	return checks.Warned("storage", fmt.Sprintf("with no storage, code is limited to %sB and only an attached run brings back results and checkpoints", maxInline),
		"set the target's storage to pvc://CLAIM/PATH or s3://BUCKET/PREFIX")
}
