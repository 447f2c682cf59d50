package framework

import (
	"encoding/json"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/job"
)

type tfConfig struct {
	Cluster map[string][]string `json:"cluster"`
	Task    tfTask              `json:"task"`
}

type tfTask struct {
	Type  string `json:"type"`
	Index int    `json:"index"`
}

// tensorflow describes the cluster in TF_CONFIG.
func tensorflow(r *replica) (launch.Launch, error) {
	config := tfConfig{Cluster: map[string][]string{}, Task: tfTask{Type: tfType(r.Slot.Role.Name), Index: r.Slot.Index}}
	// An evaluator only reads checkpoints, so TensorFlow keeps it out of the cluster.
	for _, m := range inRoles(r.members, job.RoleLauncher, job.RoleMain, job.RoleWorker, job.RolePS) {
		config.Cluster[tfType(m.Role)] = append(config.Cluster[tfType(m.Role)], address(m, 0))
	}
	text, err := json.Marshal(config)
	r.set("TF_CONFIG", string(text))
	return r.unchanged(), err
}

func tfType(role string) string {
	if role == job.RoleMain || role == job.RoleLauncher {
		return "chief"
	}
	return role
}
