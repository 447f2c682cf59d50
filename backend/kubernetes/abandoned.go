package kubernetes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
)

// A submit makes a job's Secrets before the job that will own them. The cluster cannot tell a killed submit from a slow
// one for an hour, but this machine can: each submit holds a lock on a note, and the next command finds the note unlocked.

func (c *cluster) notesDir() string {
	return filepath.Join(c.target.StateDir, "submitting", fmt.Sprintf("%.8x", sha256.Sum256([]byte(c.api.Place()))))
}

// noteSubmit records that a submit has begun. done(true) removes the note. With no note, a prune does the work later.
func (c *cluster) noteSubmit(prefix string) (done func(succeeded bool)) {
	nothing := func(bool) {}
	if c.target.StateDir == "" || prefix == "" || os.MkdirAll(c.notesDir(), 0o700) != nil {
		return nothing
	}
	file, err := os.CreateTemp(c.notesDir(), ".new-")
	if err != nil {
		return nothing
	}
	// It gets its name only once it is locked.
	name := filepath.Join(c.notesDir(), prefix)
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX) != nil || os.Rename(file.Name(), name) != nil {
		os.Remove(file.Name())
	}
	return func(succeeded bool) {
		if succeeded {
			os.Remove(name)
		}
		file.Close()
	}
}

// clearAbandoned deals with the submits from this machine that did not finish, once in a process.
func (c *cluster) clearAbandoned(ctx context.Context) {
	if c.target.StateDir == "" || c.cleared.Swap(true) {
		return
	}
	notes, _ := os.ReadDir(c.notesDir()) // it is missing until the first submit
	for _, note := range notes {
		name := filepath.Join(c.notesDir(), note.Name())
		file, err := os.Open(name)
		if err != nil {
			continue
		}
		if kube.IsName(note.Name()) && syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			if err := c.settleSubmit(ctx, note.Name()); err == nil {
				os.Remove(name)
			} else {
				c.target.Logger.DebugContext(ctx, "an unfinished submit is left for the next command", "submission", note.Name(), "error", err)
			}
		}
		file.Close()
	}
}

// settleSubmit gives what a submit made to its job, or removes it if the job was never created.
func (c *cluster) settleSubmit(ctx context.Context, prefix string) error {
	owner, err := kinds.Get(ctx, c.api, "", layout.NameOfPrefix(prefix))
	if err != nil && !errors.Is(err, job.ErrNotFound) {
		return err
	}
	created := err == nil && owner.Prefix() == prefix
	return c.forEachChild(ctx, c.api.Namespace(), layout.LabelSubmission+"="+prefix, func(ctx context.Context, path string, child *metav1.PartialObjectMetadata) error {
		receipt := child.Labels[layout.LabelPart] == layout.PartReceipt
		record, _ := layout.ReadJobRecord(&child.ObjectMeta) // only a receipt has one
		switch {
		case len(child.OwnerReferences) > 0:
			return nil
		case receipt && created:
			return c.api.PatchMetadata(ctx, path, kube.Fields{"annotations": kube.Fields{layout.AnnotationSubmitting: nil}})
		case created:
			return c.adopt(ctx, owner, path)
		case receipt && (record == nil || record.Staged || child.Annotations[layout.AnnotationSubmitting] == ""):
			return nil // it leads `rm` to files in the storage
		}
		return c.api.Remove(ctx, path)
	})
}
