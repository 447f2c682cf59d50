package render

import (
	"cmp"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
)

// leaderPort is where the agent of rank 0 listens for its peers.
const leaderPort = 29399

// PodGroup is a range of ranks that share one pod template.
type PodGroup struct {
	Role             job.Role
	FirstRank, Count int
}

func PodGroups(spec *job.Spec) (groups []PodGroup) {
	rank := 0
	for _, role := range spec.ResolvedRoles() {
		n := len(groups) - 1
		if n >= 0 && groups[n].Role.Image == role.Image && *groups[n].Role.Resources == *role.Resources {
			groups[n].Count += role.Count
		} else {
			groups = append(groups, PodGroup{role, rank, role.Count})
		}
		rank += role.Count
	}
	return groups
}

// ChiefAndRest splits the job's replicas into rank 0 and the others, which may be none.
func (r *Job) ChiefAndRest() (chief, rest PodGroup, err error) {
	groups := PodGroups(r.Spec)
	chief = PodGroup{Role: groups[0].Role, Count: 1}
	groups[0].Count--
	if groups[0].Count == 0 && len(groups) > 1 {
		groups = groups[1:]
	}
	if len(groups) > 1 {
		return chief, rest, r.Refuse("has one pod template for rank 0 and one for all others, and roles %s and %s differ in image or resources: make them alike, or use --kind volcano or job",
			groups[0].Role.Name, groups[1].Role.Name)
	}
	return chief, PodGroup{Role: groups[0].Role, FirstRank: 1, Count: groups[0].Count}, nil
}

// HasPeers reports whether the job has, or may come to have, several replicas.
func (r *Job) HasPeers() bool { return len(r.Spec.Slots()) > 1 || r.Spec.Nodes.Elastic() }

// NumberedPods returns the template of pods whose names end in their index. The
// operators' index labels differ, and mpi-operator's changes with its version.
func (r *Job) NumberedPods(group PodGroup, container string) (corev1.PodTemplateSpec, error) {
	return r.PodTemplate(group.Role, PodOptions{Container: container, FirstRank: group.FirstRank, IndexField: "metadata.name"})
}

// LeaderPod returns the template of rank 0 alone, and gives it an address of its own.
func (r *Job) LeaderPod(chief PodGroup) (corev1.PodTemplateSpec, error) {
	pod, err := r.PodTemplate(chief.Role, PodOptions{})
	if err != nil || !r.HasPeers() {
		return pod, err
	}
	pod.Labels[layout.LabelLeader] = r.Prefix
	r.AddService(layout.LabelLeader)
	r.SetLeader(r.Prefix)
	return pod, nil
}

// AddService adds a headless Service, which gives DNS names to the pods whose label equals the job's prefix.
func (r *Job) AddService(label string) {
	r.AddChild(kube.Services, corev1.Service{ObjectMeta: r.ChildMeta(""), Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: map[string]string{label: r.Prefix},
		// A service mesh routes only declared ports, and must not take this one's TLS for a protocol that it knows.
		Ports: []corev1.ServicePort{{Name: "tcp-stint", Port: leaderPort, TargetPort: intstr.FromInt32(leaderPort), AppProtocol: new("tcp")}},
	}})
}

// SetLeader tells the agents the host name of rank 0.
func (r *Job) SetLeader(host string) {
	if r.HasPeers() {
		r.Plan.Site.Leader = host + ":" + strconv.Itoa(leaderPort)
	}
}

// ProcsPerNode returns how many processes the framework starts on a node of a role.
func (r *Job) ProcsPerNode(role job.Role) int {
	return cmp.Or(r.Spec.ProcsPerNode, max(role.Resources.GPUs, 1))
}
