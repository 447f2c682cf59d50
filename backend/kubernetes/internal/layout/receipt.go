package layout

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/job"
)

// A receipt is a ConfigMap named for its job's stem with ReceiptSuffix, which holds a [Receipt] under KeyReceipt.
const (
	ReceiptSuffix = "-receipt"
	KeyReceipt    = "receipt.json"
)

// Receipt says where a job keeps its files. The job does not own it, so it is
// there for a prune when a time to live or kubectl has deleted the job. Storage
// alone could not tell that, since other clusters may share it. Its ConfigMap
// gets AnnotationPulled as the job does.
type Receipt struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Kind    string `json:"kind"`
	Trials  int    `json:"trials,omitempty"`
	Storage string `json:"storage"`
	// Pod holds what a helper pod takes from the job's Spec, where Storage is a claim.
	Pod job.Spec `json:"pod,omitzero"`
}

// ReadReceipt returns what a receipt holds, and where that is.
func ReadReceipt(o *corev1.ConfigMap) (*Receipt, Location, error) {
	r, what := new(Receipt), "the ConfigMap "+o.Name
	if err := Decode(what, o.Data[KeyReceipt], r); err != nil {
		return nil, Location{}, err
	}
	l, err := ParseStorage(r.Storage)
	// The ID names the folder that is deleted.
	if err != nil || l.URI == "" || r.Trials < 0 || r.Trials > job.MaxTrials || !job.ValidID(r.ID) || !strings.HasPrefix(o.Name, ObjectName(r.ID)+"-") {
		return nil, Location{}, damaged(what)
	}
	return r, l, nil
}
