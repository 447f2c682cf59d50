package render

import (
	"cmp"
	"encoding/json"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/plan"
)

// ReplacesPods tells the agents that the controller replaces a pod of this rank or above that exits
// as disrupted, so that they can leave a faulty node.
func (r *Job) ReplacesPods(fromRank int) {
	site := &r.Plan.Site
	// With no storage and no client, nothing would count the faults of a job that causes them itself.
	if site.Replacement != nil || (site.Ephemeral && !site.Attached) {
		return
	}
	site.Replacement = &plan.Replacement{
		FromRank: fromRank, Submission: r.Prefix,
		User: cmp.Or(*cmp.Or(r.Options.RunAsUser, new(int64)), r.target.RunAsUser, defaultUser),
	}
	meta := SiteMeta(r.Options)
	site.Replacement.Labels = meta.Labels
	site.Replacement.Annotations = meta.Annotations
	if len(r.Limits) > 0 {
		site.Replacement.Resources, _ = json.Marshal(r.Limits.ForPod(idleSize)) // plain data
	}
	if site.Ephemeral {
		site.Replacement.FaultsFile = layout.InputDir + "/" + layout.KeyFaults
	}
}
