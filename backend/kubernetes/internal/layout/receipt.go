package layout

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/job"
)

// A receipt is a ConfigMap whose name is its job's prefix and ReceiptSuffix. It holds a [Receipt]
// under KeyReceipt, and a copy of the data in the job's own ConfigMap.
const (
	ReceiptSuffix = "-receipt"
	KeyReceipt    = "receipt.json"
)

// ReceiptPath returns the address of a job's receipt.
func ReceiptPath(namespace, prefix string) string {
	return kube.ConfigMaps.Path(namespace, prefix+ReceiptSuffix)
}

// Receipt says where a job keeps its files. The job does not own it, so it is
// still there when a time to live or kubectl has deleted the job. Storage alone
// could not tell which jobs are this namespace's, since other clusters may share it.
type Receipt struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Kind    string `json:"kind"`
	Trials  int    `json:"trials,omitempty"`
	Storage string `json:"storage"`
	// Pod holds what a helper pod takes from the job's Spec, where Storage is a claim.
	Pod job.Spec `json:"pod,omitzero"`
}

// ReadReceipt returns what a receipt holds.
func ReadReceipt(o *corev1.ConfigMap) (*Receipt, error) {
	r := new(Receipt)
	what := "the ConfigMap " + o.Name
	if err := Decode(what, o.Data[KeyReceipt], r); err != nil {
		return nil, err
	}
	location, _ := ParseStorage(r.Storage) // a malformed one has no URI
	// The ID names the folder that a delete removes, so it must be that of the receipt's own job.
	ownID := job.ValidID(r.ID) && strings.HasPrefix(o.Name, ObjectName(r.ID)+"-")
	if location.URI == "" || r.Trials < 0 || r.Trials > job.MaxTrials || !ownID {
		return nil, damaged(what)
	}
	return r, nil
}
