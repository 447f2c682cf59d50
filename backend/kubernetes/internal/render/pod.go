package render

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/protocol/marker"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	defaultUser = 65532
	// UploadTime is added to the job's grace, for the agent to save checkpoints and results.
	UploadTime = 2 * time.Minute
)

// PodOptions is what a kind decides about the pods of one template.
type PodOptions struct {
	// Container is the name that the operator demands. The default is main.
	Container string
	// A pod's rank is FirstRank plus the number in IndexField, a field of the
	// downward API such as metadata.labels['x']. Without one it is FirstRank.
	FirstRank  int
	IndexField string
}

// PodTemplate returns pods that run the agent for a resolved role.
func (r *Job) PodTemplate(role job.Role, opts PodOptions) (corev1.PodTemplateSpec, error) {
	gpu := r.target.GPUTypes[role.Resources.GPUType]
	pod := corev1.PodTemplateSpec{ObjectMeta: r.podMeta(), Spec: corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(math.Ceil((r.Spec.GracePeriod() + UploadTime).Seconds()))),
		EnableServiceLinks:            new(false),
		ServiceAccountName:            r.Options.ServiceAccount,
		ImagePullSecrets:              references(r.Options.ImagePullSecrets),
		SchedulerName:                 r.Options.SchedulerName,
		PriorityClassName:             r.Options.PriorityClass,
		HostNetwork:                   r.Options.HostNetwork,
		HostIPC:                       r.Options.HostIPC,
		HostPID:                       r.Options.HostPID,
		NodeSelector:                  merge.Maps(gpu.NodeSelector, r.Options.NodeSelector),
		Tolerations:                   tolerations(slices.Concat(gpu.Tolerations, r.Options.Tolerations)),
		Containers: []corev1.Container{{
			Name:                     layout.MainContainer,
			Image:                    role.Image,
			ImagePullPolicy:          corev1.PullPolicy(r.Options.ImagePullPolicy),
			Command:                  []string{"sh", "-c", runScript, "stint"},
			Env:                      identityEnv(opts),
			Resources:                r.requirements(*role.Resources),
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}}
	spec := &pod.Spec
	main := &pod.Spec.Containers[0]
	if spec.HostNetwork {
		spec.DNSPolicy = corev1.DNSClusterFirstWithHostNet
	}
	if role.Resources.InstanceType != "" {
		spec.NodeSelector[corev1.LabelInstanceTypeStable] = role.Resources.InstanceType
	}
	if role.Resources.GPUs > 0 {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: r.gpuResource(*role.Resources), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	} else if !slices.ContainsFunc(slices.Collect(maps.Keys(r.Options.Devices)), kube.IsGPU) {
		// CUDA images ask NVIDIA's runtime for all of the node's devices.
		main.Env = append(main.Env, corev1.EnvVar{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"})
	}
	if r.Queue != "" && r.Options.ServiceAccount != "" {
		main.Env = append(main.Env, fieldEnv(marker.EnvPodName, "metadata.name"), fieldEnv(marker.EnvPodUID, "metadata.uid"))
	}
	if name := r.target.S3Secret; name != "" {
		main.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}}
	}
	mountAgent(spec, r.Agents, r.inputSources()...)
	if err := r.mountVolumes(spec); err != nil {
		return pod, err
	}
	chooseUser(spec, r.target, r.Options, r.Restricted)
	r.placeWithClaims(&pod)
	pod.Annotations = merge.Maps(staysPut, pod.Annotations)
	pod, err := patchPod(pod, r.Options.PodPatch)
	if err != nil {
		return pod, err
	}
	r.handleSidecars(&pod)
	name := cmp.Or(opts.Container, layout.MainContainer)
	pod.Spec.Containers[0].Name = name
	pod.Annotations = merge.Maps(pod.Annotations, map[string]string{layout.AnnotationFirstRank: strconv.Itoa(opts.FirstRank), layout.AnnotationContainer: name})
	return pod, nil
}

func fieldEnv(name, field string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}}}
}

func identityEnv(opts PodOptions) []corev1.EnvVar {
	env := []corev1.EnvVar{fieldEnv(plan.EnvPodIP, "status.podIP"), fieldEnv(plan.EnvPodNode, "spec.nodeName")}
	if opts.FirstRank > 0 {
		env = append(env, corev1.EnvVar{Name: plan.EnvPodFirstRank, Value: strconv.Itoa(opts.FirstRank)})
	}
	if opts.IndexField != "" {
		env = append(env, fieldEnv(plan.EnvPodIndex, opts.IndexField))
	}
	return env
}

func (r *Job) gpuResource(size job.Resources) string {
	return cmp.Or(r.Options.GPUResource, r.target.GPUTypes[size.GPUType].Resource, kube.DefaultGPUResource)
}

func (r *Job) requirements(size job.Resources) corev1.ResourceRequirements {
	need := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	cores := func(list corev1.ResourceList, n float64) {
		if n > 0 {
			list[corev1.ResourceCPU] = *quantity.NewMilliQuantity(max(int64(math.Round(n*1000)), 1), quantity.DecimalSI)
		}
	}
	bytes := func(list corev1.ResourceList, name corev1.ResourceName, n job.Bytes) {
		if n > 0 {
			list[name] = *quantity.NewQuantity(int64(n), quantity.BinarySI)
		}
	}
	devices := func(name string, n int) {
		if n != 0 {
			count := *quantity.NewQuantity(int64(n), quantity.DecimalSI)
			need.Requests[corev1.ResourceName(name)] = count
			need.Limits[corev1.ResourceName(name)] = count
		}
	}
	cores(need.Requests, size.CPUs)
	cores(need.Limits, r.Options.CPULimit)
	bytes(need.Requests, corev1.ResourceMemory, size.Memory)
	bytes(need.Limits, corev1.ResourceMemory, cmp.Or(r.Options.MemoryLimit, size.Memory))
	bytes(need.Requests, corev1.ResourceEphemeralStorage, size.Disk)
	if r.LimitsDisk {
		bytes(need.Limits, corev1.ResourceEphemeralStorage, size.Disk)
	}
	for name, n := range r.Options.Devices {
		devices(name, n)
	}
	devices(r.gpuResource(size), size.GPUs)
	return need
}

func references(names []string) (out []corev1.LocalObjectReference) {
	for _, name := range names {
		out = append(out, corev1.LocalObjectReference{Name: name})
	}
	return out
}

func tolerations(given []job.KubernetesToleration) (out []corev1.Toleration) {
	for _, t := range given {
		operator := corev1.TolerationOperator(t.Operator)
		if operator == "" && t.Value == "" {
			operator = corev1.TolerationOpExists
		}
		out = append(out, corev1.Toleration{Key: t.Key, Operator: operator, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	return out
}

// chooseUser sets the user if the job names one or the namespace forbids root. A user
// other than root also gets the settings that the restricted Pod Security level requires.
func chooseUser(spec *corev1.PodSpec, target Target, options job.Kubernetes, restricted bool) {
	if !restricted && options.RunAsUser == nil {
		return
	}
	user := *cmp.Or(options.RunAsUser, new(cmp.Or(target.RunAsUser, defaultUser)))
	spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: &user}
	if user == 0 {
		return
	}
	spec.SecurityContext.RunAsNonRoot = new(true)
	spec.SecurityContext.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}

// Demand returns the least that a queue must hold for the job to start.
func (r *Job) Demand() map[corev1.ResourceName]float64 {
	copies := 1
	if r.Spec.Sweep != nil {
		copies = min(max(r.Spec.Sweep.MaxParallel, 1), r.Spec.Sweep.Len())
	}
	asked := map[corev1.ResourceName]float64{}
	for _, role := range r.Spec.ResolvedRoles() {
		for name, amount := range r.requirements(*role.Resources).Requests {
			asked[name] += amount.AsApproximateFloat64() * float64(role.Count*copies)
		}
	}
	return asked
}

// unpackScript joins the agent for this node's architecture.
const unpackScript = `set -e
case "$(uname -m)" in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; *) arch=$(uname -m) ;; esac
[ -e ` + layout.InputDir + `/agent-$arch-00 ] || { echo "stint has no agent for this node's architecture, $arch" >&2; exit 125; }
cat ` + layout.InputDir + `/agent-$arch-* | gzip -dc >` + layout.AgentPath + `.new
chmod 755 ` + layout.AgentPath + `.new
mv ` + layout.AgentPath + `.new ` + layout.AgentPath + `
`

// runScript starts the agent. The index may be the end of the pod's name. A user that the image does not know gets a home and a name.
const runScript = `trap 'exit 213' TERM
` + unpackScript + `[ -z "$STINT_POD_INDEX" ] || export STINT_POD_INDEX=${STINT_POD_INDEX##*-}
for stop in ` + layout.KeyStop + ` ` + layout.KeyStop + `.$((${STINT_POD_INDEX:-0} / ${STINT_POD_TRIAL_SIZE:-1})); do [ ! -e ` + layout.InputDir + `/$stop ] || exit 130; done
[ ! -e ` + layout.InputDir + `/` + layout.KeyNodes + ` ] || set -- "$@" --nodes "$(cat ` + layout.InputDir + `/` + layout.KeyNodes + `)"
[ -w "$HOME" ] || { export HOME=` + layout.WorkDir + `/home; mkdir -p $HOME; }
id -un >/dev/null 2>&1 || export USER="${USER:-stint}"
exec ` + layout.AgentPath + ` run --plan ` + layout.InputDir + `/` + layout.KeyPlan + ` "$@"`
