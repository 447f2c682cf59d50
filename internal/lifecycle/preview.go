package lifecycle

import (
	"fmt"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
)

// Operation is one request of a dry run.
type Operation struct {
	Operation string `json:"operation"`
	Body      any    `json:"body"`
	// Uploads are made before the request.
	Uploads []Upload `json:"uploads,omitempty"`
}

// Upload is one object of a dry run.
type Upload struct {
	URI string `json:"uri"`
	// Content is the object itself, or a few words on what it is.
	Content any `json:"content"`
}

// Preview describes what Upload and Stage write, with the secrets' values hidden. uri locates a name in the store.
func (d *Delivery) Preview(uri func(name string) string) []Upload {
	req := d.Request
	uploads := []Upload{{uri(PlanFile(req.Spec.ID)), d.storedPlan()}}
	for _, agent := range d.Agents {
		uploads = append(uploads, Upload{uri(agent.Name), "stint's agent, unless it is there"})
	}
	for _, bundle := range req.Bundles {
		uploads = append(uploads, Upload{uri(jobdir.Bundle(bundle.Digest)), fmt.Sprintf("an archive of %d bytes of files, unless it is there", bundle.Size)})
	}
	if len(req.Secrets) > 0 {
		hidden := map[string]string{}
		for name := range req.Secrets {
			hidden[name] = "(hidden)"
		}
		for _, name := range secretsFiles(d.Plan) {
			uploads = append(uploads, Upload{uri(name), plan.Private{Secrets: hidden}})
		}
	}
	return uploads
}
