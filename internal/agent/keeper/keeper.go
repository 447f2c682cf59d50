// Package keeper gets the pods on a lost Kubernetes node replaced while no stint command is running.
// Package stranded says why they need that.
//
// The keeper is a Job of its own, so that the jobs' code does not get its rights. The jobs that need it are its
// owners. It has no pod failure policy, so Kubernetes replaces it if its own node is lost.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/podapi"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/stranded"
)

const (
	interval = 5 * time.Second
	// refusalAge is how long a quota's refusal of a pod counts. A Job's controller tries again every minute.
	refusalAge = 2 * time.Minute
)

type metadata struct {
	Name, UID, ResourceVersion string
	DeletionTimestamp          *time.Time
	Labels, Annotations        map[string]string
	OwnerReferences            []struct{ Kind, Name, UID string }
}

type batchJob struct {
	Metadata metadata
	Spec     struct {
		Parallelism          int
		Suspend              bool
		BackoffLimitPerIndex int
	}
	Status struct {
		Active                          int
		CompletedIndexes, FailedIndexes string
		Conditions                      []stranded.Condition
	}
}

// Run is the keeper whose Job has that name. It returns when it has deleted that Job, which it does once no owner needs it.
func Run(ctx context.Context, name string, log io.Writer) error {
	for {
		left, err := leaveIfUnneeded(ctx, name)
		if left {
			return nil
		}
		if err := errors.Join(err, releasePods(ctx, log)); err != nil {
			fmt.Fprintln(log, err)
		}
		if err := backoff.Sleep(ctx, interval); err != nil {
			return err
		}
	}
}

// releasePods reports the end of the pods on lost nodes, for all jobs in the namespace.
func releasePods(ctx context.Context, log io.Writer) error {
	// A small page keeps the keeper within its memory.
	query := url.Values{"labelSelector": {labelSubmission}, "fieldSelector": {"status.phase!=Failed,status.phase!=Succeeded"}, "limit": {"200"}}
	var failures error
	for {
		var page struct {
			Metadata struct{ Continue string }
			Items    []jobPod
		}
		if err := podapi.Do(ctx, podapi.Request{Path: "pods", Query: query}, &page); err != nil {
			return err
		}
		for _, pod := range page.Items {
			release, replace, err := pod.judge(ctx)
			if failures = errors.Join(failures, err); !release {
				continue
			}
			fmt.Fprintln(log, stranded.Message(pod.Metadata.Name, pod.Spec.NodeName))
			failures = errors.Join(failures, podapi.Do(ctx, podapi.Request{
				Method: http.MethodPatch, Path: "pods/" + pod.Metadata.Name + "/status", ContentType: stranded.PatchType,
				Body: stranded.Patch(pod.Metadata.UID, pod.Metadata.Name, pod.Spec.NodeName, replace),
			}, nil))
		}
		if page.Metadata.Continue == "" {
			return failures
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

func jobRequest(name string) podapi.Request {
	return podapi.Request{API: "apis/batch/v1", Path: "jobs/" + name}
}

func leaveIfUnneeded(ctx context.Context, name string) (left bool, err error) {
	var own batchJob
	if err := podapi.Do(ctx, jobRequest(name), &own); err != nil {
		return false, err
	}
	for _, ref := range own.Metadata.OwnerReferences {
		if needed, err := needsKeeper(ctx, ref.Name, ref.UID); needed || err != nil {
			return false, err
		}
	}
	// A submit that has added an owner since has changed the version.
	request := jobRequest(name)
	request.Method = http.MethodDelete
	request.Body = map[string]any{"propagationPolicy": "Background", "preconditions": map[string]string{"resourceVersion": own.Metadata.ResourceVersion}}
	err = podapi.Do(ctx, request, nil)
	return err == nil, err
}

func needsKeeper(ctx context.Context, name, uid string) (bool, error) {
	var owner batchJob
	if err := podapi.Do(ctx, jobRequest(name), &owner); podapi.HasStatus(err, http.StatusNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	ended := slices.ContainsFunc(owner.Status.Conditions, func(c stranded.Condition) bool {
		return c.Status == "True" && (c.Type == "Complete" || c.Type == "Failed")
	})
	if ended || owner.Metadata.UID != uid || owner.Metadata.Annotations[stranded.AnnotationCancelled] != "" {
		return false, nil
	}
	if owner.Status.Active >= owner.Spec.Parallelism {
		return true, nil
	}
	crowded, err := isCrowdedOut(ctx, &owner)
	return !crowded, err
}

// smallShortfall matches Kueue's message for a job that lacks about as much quota as the keeper holds.
var smallShortfall = regexp.MustCompile(`, \d{1,3}(m|Mi) more needed|quota for pods in flavor \S+, 1 more needed`)

// isCrowdedOut reports whether a job waits for quota that the keeper may be holding. The keeper must not keep it from starting.
func isCrowdedOut(ctx context.Context, owner *batchJob) (bool, error) {
	selector := "reason=FailedCreate,involvedObject.uid=" + owner.Metadata.UID
	if owner.Spec.Suspend {
		selector = "reason=Pending,involvedObject.kind=Workload"
	}
	var events struct {
		Items []struct {
			Message        string
			LastTimestamp  time.Time
			InvolvedObject struct{ Name string }
		}
	}
	err := podapi.Do(ctx, podapi.Request{Path: "events", Query: url.Values{"fieldSelector": {selector}}}, &events)
	for _, event := range events.Items {
		refused := strings.Contains(event.Message, "exceeded quota") && time.Since(event.LastTimestamp) < refusalAge
		queued := strings.HasPrefix(event.InvolvedObject.Name, "job-"+owner.Metadata.Name+"-") && smallShortfall.MatchString(event.Message)
		if refused || queued {
			return true, nil
		}
	}
	return false, err
}
