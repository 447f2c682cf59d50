package render

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
)

// Manifest is an object to create.
type Manifest struct {
	Resource kube.Resource
	// Body encodes to JSON. Its APIVersion and kind are filled in.
	Body any
	// Unowned says that the object stays when the cluster deletes the job.
	Unowned bool
}

// MarshalJSON returns the object with its type, and without the empty fields that typed objects have.
func (m Manifest) MarshalJSON() ([]byte, error) {
	data, err := json.Marshal(m.Body)
	var object map[string]json.RawMessage
	if err == nil {
		err = json.Unmarshal(data, &object)
	}
	if err != nil {
		return nil, err
	}
	delete(object, "status")
	object["apiVersion"], _ = json.Marshal(m.Resource.APIVersion())
	object["kind"], _ = json.Marshal(m.Resource.Kind)
	return json.Marshal(object)
}

func (m Manifest) Meta() metav1.ObjectMeta {
	var head struct{ Metadata metav1.ObjectMeta }
	data, _ := json.Marshal(m.Body) // creating it will report a fault
	_ = json.Unmarshal(data, &head)
	return head.Metadata
}
