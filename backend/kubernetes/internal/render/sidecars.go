package render

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/base/merge"
)

// A container that the cluster adds to a pod may never exit. The pod would then keep its GPUs, and its controller would
// neither replace it nor start the next trial. A mesh is asked to add a native sidecar, which the kubelet stops.
// For any other, the pod shares its process namespace and gets a closer: a container that runs as the
// sidecar's user, waits for the job's container to end, and then stops the sidecar as the kubelet would.

// Sidecars is how a job's pods deal with the containers that the cluster adds to them.
type Sidecars struct {
	// Annotations ask meshes for native sidecars.
	Annotations map[string]string
	// Users holds the number of containers to close for each user. Root's closer may signal all the others.
	Users map[int64]int
	// DefaultSize leaves a closer's resources to the LimitRanges.
	DefaultSize bool
}

// nativeSidecars holds, by the name of a mesh's container, the annotations that make it a native sidecar.
var nativeSidecars = map[string]map[string]string{
	"istio-proxy": {"sidecar.istio.io/nativeSidecar": "true"},
	"linkerd-proxy": {
		"config.alpha.linkerd.io/proxy-enable-native-sidecar": "true",
		"config.beta.linkerd.io/proxy-enable-native-sidecar":  "true",
	},
}

// Injected returns the names of the ordinary containers that admission added to a pod.
func Injected(sent, admitted *corev1.PodSpec) (names []string) {
	for _, container := range admitted.Containers {
		if !slices.ContainsFunc(sent.Containers, func(own corev1.Container) bool { return own.Name == container.Name }) {
			names = append(names, container.Name)
		}
	}
	return names
}

// NativeSidecarAnnotations returns the annotations that would make native sidecars of some of these containers.
func NativeSidecarAnnotations(injected []string) map[string]string {
	all := map[string]string{}
	for _, name := range injected {
		maps.Copy(all, nativeSidecars[name])
	}
	return all
}

// SidecarUsers returns [Sidecars.Users] for an admitted pod. A container whose image chooses the user is left to root.
func SidecarUsers(admitted *corev1.PodSpec) map[int64]int {
	users := map[int64]int{}
	podUser := cmp.Or(admitted.SecurityContext, &corev1.PodSecurityContext{}).RunAsUser
	for _, container := range admitted.Containers {
		if container.Name != layout.MainContainer {
			users[*cmp.Or(cmp.Or(container.SecurityContext, &corev1.SecurityContext{}).RunAsUser, podUser, new(int64))]++
		}
	}
	if users[0] > 0 {
		return map[int64]int{0: len(admitted.Containers) - 1}
	}
	return users
}

// CanClose reports whether a pod may get closers.
func CanClose(spec *corev1.PodSpec) bool {
	return !spec.HostPID && *cmp.Or(spec.ShareProcessNamespace, new(true))
}

// HasClosers reports whether the job's pods have closers, and so containers whose exit codes mean nothing.
func (r *Job) HasClosers() bool { return len(r.Sidecars.Users) > 0 }

func (r *Job) handleSidecars(pod *corev1.PodTemplateSpec) {
	pod.Annotations = merge.Maps(r.Sidecars.Annotations, pod.Annotations)
	if !r.HasClosers() || !CanClose(&pod.Spec) {
		return
	}
	pod.Spec.ShareProcessNamespace = new(true)
	main := pod.Spec.Containers[0]
	main.Command[2] = "echo $$$$ >" + mainPIDFile + "\n" + main.Command[2] // Kubernetes turns $$ into $
	for _, user := range slices.Sorted(maps.Keys(r.Sidecars.Users)) {
		capabilities := &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
		if user == 0 {
			capabilities.Add = []corev1.Capability{"KILL"}
		}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
			Name: layout.CloserPrefix + strconv.FormatInt(user, 10), Image: main.Image, ImagePullPolicy: main.ImagePullPolicy,
			Command:         []string{"sh", "-c", closerScript, "stint", strconv.Itoa(r.Sidecars.Users[user])},
			Env:             []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}},
			Resources:       r.closerSize(main.Resources),
			VolumeMounts:    []corev1.VolumeMount{{Name: "stint-work", MountPath: layout.WorkDir, ReadOnly: true}},
			SecurityContext: &corev1.SecurityContext{RunAsUser: &user, AllowPrivilegeEscalation: new(false), Capabilities: capabilities},
		})
	}
}

// closerSize names only the resources that the pod has anyway, since a Kueue queue may cover no others.
func (r *Job) closerSize(main corev1.ResourceRequirements) corev1.ResourceRequirements {
	if r.Sidecars.DefaultSize {
		return corev1.ResourceRequirements{}
	}
	size := r.Limits.ForContainer(idleSize)
	unused := func(name corev1.ResourceName) bool {
		_, requested := main.Requests[name]
		_, limited := main.Limits[name]
		return !requested && !limited && !r.Limits.Bounds(name)
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if unused(name) {
			delete(size.Requests, name)
			delete(size.Limits, name)
		}
	}
	return size
}

const mainPIDFile = layout.WorkDir + "/main.pid"

// closerScript is given the number of containers to stop. A container's first process has no parent in the pod.
// A short job may end before the sidecars have started, so it waits up to five minutes for them.
// Kubernetes turns each $$ into $.
const closerScript = `trap 'exit 0' TERM
until [ -s ` + mainPIDFile + ` ]; do sleep 1; done
read -r main <` + mainPIDFile + `
wanted=$1 waited=0 started=
trap started=yes TERM
look() {
  found= count=0
  for pid in /proc/[0-9]*; do
    pid=${pid#/proc/}
    case $pid in 1 | $$$$ | "$main") continue ;; esac
    { kill -0 $pid && read -r stat </proc/$pid/stat; } 2>/dev/null || continue
    case ${stat##*) } in ?" 0 "*) found="$found $pid" count=$((count + 1)) ;; esac
  done
}
while [ -e /proc/$main ] || [ -z "$started" ]; do
  [ -n "$started" ] || { look; [ $count -lt $wanted ] && [ $waited -lt 300 ] || started=yes; }
  sleep 1
  waited=$((waited + 1))
done
look
[ -z "$found" ] || kill -TERM $found
waited=0
while look; [ -n "$found" ] && [ $waited -lt 30 ]; do sleep 1; waited=$((waited + 1)); done
[ -z "$found" ] || kill -KILL $found
exit 0`
