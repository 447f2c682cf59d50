package cloud

import (
	"fmt"

	"github.com/stintml/stint/driver"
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

// Uploads describes what [Stage] writes, with the secrets' values hidden. uri locates a name in the tree.
func Uploads(req *driver.Request, p *plan.Plan, uri func(name string) string, agents ...Agent) []Upload {
	uploads := []Upload{{uri(PlanFile(req.Spec.ID)), storedPlan(p, agents)}}
	for _, agent := range agents {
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
		for _, name := range privateFiles(p) {
			uploads = append(uploads, Upload{uri(name), plan.Private{Secrets: hidden}})
		}
	}
	return uploads
}
