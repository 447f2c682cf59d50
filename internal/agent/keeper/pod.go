package keeper

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/podapi"
	"github.com/stintml/stint/internal/protocol/stranded"
)

const (
	labelSubmission = "stintml.github.io/submission"
	annotationIndex = "batch.kubernetes.io/job-completion-index"
)

type jobPod struct {
	Metadata metadata
	Spec     struct{ NodeName string }
	Status   stranded.Status
}

// judge says whether to report a pod as ended, and whether its Job should then replace it.
func (p *jobPod) judge(ctx context.Context) (release, replace bool, err error) {
	if p.Metadata.Labels[stranded.Label] != "" {
		return p.isStranded(), true, nil
	}
	owners := p.Metadata.OwnerReferences
	if len(owners) != 1 || owners[0].Kind != "Job" || p.Metadata.Annotations[annotationIndex] == "" || (!p.isStranded() && !p.Status.NodeLost()) {
		return false, false, nil
	}
	var owner batchJob
	if err := podapi.Do(ctx, jobRequest(owners[0].Name), &owner); podapi.HasStatus(err, http.StatusNotFound) {
		return false, false, nil
	} else if err != nil {
		return false, false, err
	}
	release, replace = p.judgeIn(&owner)
	return release, replace, nil
}

// judgeIn is judge for a pod on a lost node that has no [stranded.Label].
func (p *jobPod) judgeIn(owner *batchJob) (release, replace bool) {
	index, _ := strconv.Atoi(p.Metadata.Annotations[annotationIndex])
	if replicas, _ := strconv.Atoi(p.Metadata.Annotations[stranded.AnnotationReplicas]); replicas > 0 {
		// The job has ended with its rank 0, so there is no need to wait for the eviction.
		if hasIndex(owner.Status.CompletedIndexes+","+owner.Status.FailedIndexes, index-index%replicas) {
			return true, false
		}
	}
	return p.isStranded(), p.Status.Phase == "Pending" || owner.Spec.BackoffLimitPerIndex > 0
}

func (p *jobPod) isStranded() bool {
	return p.Status.Stranded(p.Metadata.DeletionTimestamp, time.Now())
}

// hasIndex looks in a list such as "1,3-5".
func hasIndex(list string, index int) bool {
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		if err == nil && first <= index && index <= last {
			return true
		}
	}
	return false
}
