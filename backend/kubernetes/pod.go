package kubernetes

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"

	"github.com/stintml/stint/backend/kubernetes/internal/mergepatch"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/job"
)

const (
	mainContainer      = "main"
	defaultGPUResource = "nvidia.com/gpu"
	defaultUser        = 65532
	// uploadTime is added to the job's grace, for the agent to save checkpoints and results.
	uploadTime = 2 * time.Minute
)

// podOptions is what a kind decides about the pods of one template.
type podOptions struct {
	// container is the name that the operator demands. The default is main.
	container string
	// A pod's rank is firstRank plus the number in indexField, a field of the
	// downward API such as metadata.labels['x']. Without one it is firstRank.
	firstRank  int
	indexField string
	// agentArgs follow `stint-agent run --plan FILE`.
	agentArgs []string
}

// podTemplate returns pods that run the agent for a resolved role.
func (r *rendering) podTemplate(role job.Role, opts podOptions) (corev1.PodTemplateSpec, error) {
	gpu, err := r.gpuType(role.Resources.GPUType)
	if err != nil {
		return corev1.PodTemplateSpec{}, err
	}
	gpuResource := cmp.Or(r.options.GPUResource, gpu.Resource, defaultGPUResource)
	pod := corev1.PodTemplateSpec{ObjectMeta: r.podMeta(), Spec: corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(math.Ceil((r.spec.GracePeriod() + uploadTime).Seconds()))),
		EnableServiceLinks:            new(false),
		ServiceAccountName:            r.options.ServiceAccount,
		SchedulerName:                 r.options.SchedulerName,
		PriorityClassName:             r.options.PriorityClass,
		HostNetwork:                   r.options.HostNetwork,
		HostIPC:                       r.options.HostIPC,
		HostPID:                       r.options.HostPID,
		NodeSelector:                  merged(gpu.NodeSelector, r.options.NodeSelector),
		Tolerations:                   tolerations(slices.Concat(gpu.Tolerations, r.options.Tolerations)),
		Containers: []corev1.Container{{
			Name:                     mainContainer,
			Image:                    role.Image,
			ImagePullPolicy:          corev1.PullPolicy(r.options.ImagePullPolicy),
			Command:                  append([]string{"sh", "-c", runScript, "stint"}, opts.agentArgs...),
			Env:                      identityEnv(opts),
			Resources:                r.requirements(*role.Resources, gpuResource),
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}}
	spec, main := &pod.Spec, &pod.Spec.Containers[0]
	for _, name := range r.options.ImagePullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	if spec.HostNetwork {
		spec.DNSPolicy = corev1.DNSClusterFirstWithHostNet
	}
	if role.Resources.InstanceType != "" {
		spec.NodeSelector[corev1.LabelInstanceTypeStable] = role.Resources.InstanceType
	}
	if role.Resources.GPUs > 0 {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: gpuResource, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	} else if !slices.ContainsFunc(slices.Collect(maps.Keys(r.options.Devices)), isGPU) {
		// CUDA images ask NVIDIA's runtime for all of the node's devices.
		main.Env = append(main.Env, corev1.EnvVar{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"})
	}
	if name := r.settings.S3.Secret; name != "" {
		main.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}}
	}
	mountAgent(spec, r.agents, r.inputSources()...)
	if err := r.mountVolumes(spec); err != nil {
		return pod, err
	}
	if r.restricted || r.options.RunAsUser != nil {
		runAs(spec, *cmp.Or(r.options.RunAsUser, new(cmp.Or(r.settings.RunAsUser, defaultUser))))
	}
	if pod, err = patchPod(pod, r.options.PodPatch); err != nil {
		return pod, err
	}
	name := cmp.Or(opts.container, mainContainer)
	pod.Spec.Containers[0].Name = name
	pod.Annotations = merged(pod.Annotations, map[string]string{annotationFirstRank: strconv.Itoa(opts.firstRank), annotationContainer: name})
	return pod, nil
}

func identityEnv(opts podOptions) []corev1.EnvVar {
	from := func(name, field string) corev1.EnvVar {
		return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}}}
	}
	env := []corev1.EnvVar{from(plan.EnvPodIP, "status.podIP"), from(plan.EnvPodNode, "spec.nodeName")}
	if opts.firstRank > 0 {
		env = append(env, corev1.EnvVar{Name: plan.EnvPodFirstRank, Value: strconv.Itoa(opts.firstRank)})
	}
	if opts.indexField != "" {
		env = append(env, from(plan.EnvPodIndex, opts.indexField))
	}
	return env
}

func (r *rendering) requirements(size job.Resources, gpuResource string) corev1.ResourceRequirements {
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
		if count := *quantity.NewQuantity(int64(n), quantity.DecimalSI); n != 0 {
			need.Requests[corev1.ResourceName(name)], need.Limits[corev1.ResourceName(name)] = count, count
		}
	}
	cores(need.Requests, size.CPUs)
	cores(need.Limits, r.options.CPULimit)
	bytes(need.Requests, corev1.ResourceMemory, size.Memory)
	bytes(need.Limits, corev1.ResourceMemory, cmp.Or(r.options.MemoryLimit, size.Memory))
	bytes(need.Requests, corev1.ResourceEphemeralStorage, size.Disk)
	for name, n := range r.options.Devices {
		devices(name, n)
	}
	devices(gpuResource, size.GPUs)
	return need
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

// runAs sets the user and, unless that is root, all that the restricted Pod Security level asks for.
func runAs(spec *corev1.PodSpec, user int64) {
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

// patchPod applies the user's patch, and keeps the job's container first.
func patchPod(pod corev1.PodTemplateSpec, patch map[string]any) (corev1.PodTemplateSpec, error) {
	if len(patch) == 0 {
		return pod, nil
	}
	patched, err := mergepatch.Apply(pod, patch)
	if err != nil {
		return pod, job.Errorf(job.ErrInvalid, "kubernetes.podPatch does not fit a pod template, which has metadata and spec at its top: %w", err)
	}
	containers := patched.Spec.Containers
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == mainContainer })
	if i < 0 || !slices.Equal(containers[i].Command, pod.Spec.Containers[0].Command) || len(containers[i].Args) > 0 {
		return pod, job.Errorf(job.ErrInvalid, "kubernetes.podPatch must keep the container %q and its command: set the job's command or entrypoint", mainContainer)
	}
	containers[0], containers[i] = containers[i], containers[0]
	return patched, nil
}

func isGPU(name string) bool {
	return strings.HasSuffix(name, "/gpu") || strings.HasPrefix(name, "nvidia.com/mig-") || strings.HasPrefix(name, "nvidia.com/gpu.") || strings.HasPrefix(name, "gpu.intel.com/")
}

// podGPUs returns how many GPUs a pod asks for.
func podGPUs(spec *corev1.PodSpec) (n int) {
	for _, container := range spec.Containers {
		n += countGPUs(container.Resources.Limits)
	}
	return n
}

func countGPUs(list corev1.ResourceList) (n int) {
	for name, count := range list {
		if isGPU(string(name)) {
			n += int(count.Value())
		}
	}
	return n
}
