package render

import (
	"cmp"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/job"
)

// mountAgent gives a pod what unpackScript needs, and keeps it off nodes that it has no agent for.
func mountAgent(spec *corev1.PodSpec, agents []*agentparts.Agent, more ...corev1.VolumeProjection) {
	var sources []corev1.VolumeProjection
	for _, agent := range agents {
		for i := range agent.Count {
			sources = append(sources, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: agent.PartName(i)},
			}})
		}
	}
	if len(agents) == 1 {
		spec.NodeSelector = merge.Maps(spec.NodeSelector, map[string]string{corev1.LabelArchStable: agents[0].Arch})
	}
	Mount(spec, corev1.VolumeMount{Name: "stint-in", MountPath: layout.InputDir, ReadOnly: true},
		corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: append(sources, more...)}})
	Mount(spec, corev1.VolumeMount{Name: "stint-work", MountPath: layout.WorkDir}, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
}

func (r *Job) inputSources() []corev1.VolumeProjection {
	sources := []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: r.Prefix}}}}
	for _, name := range r.codeSecrets {
		sources = append(sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: name}}})
	}
	if len(r.Request.Secrets) > 0 {
		// It is erased when the job ends, which may be before a pod ends.
		sources = append(sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: r.Prefix + layout.PrivateSuffix}, Optional: new(true),
		}})
	}
	return sources
}

// Mount adds a volume to a pod and mounts it in the first container.
func Mount(spec *corev1.PodSpec, at corev1.VolumeMount, source corev1.VolumeSource) {
	// A pod that names one claim in two volumes never starts.
	i := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && source.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == source.PersistentVolumeClaim.ClaimName
	})
	if i >= 0 {
		at.Name = spec.Volumes[i].Name
	} else {
		at.Name = cmp.Or(at.Name, "volume-"+strconv.Itoa(len(spec.Volumes)))
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: at.Name, VolumeSource: source})
	}
	if main := &spec.Containers[0]; !slices.ContainsFunc(main.VolumeMounts, func(m corev1.VolumeMount) bool { return reflect.DeepEqual(m, at) }) {
		main.VolumeMounts = append(main.VolumeMounts, at)
	}
}

func claimSource(name string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func mountClaim(spec *corev1.PodSpec, l layout.Location) {
	if l.Claim != "" {
		Mount(spec, corev1.VolumeMount{MountPath: path.Join(layout.ClaimsDir, l.Claim)}, claimSource(l.Claim))
	}
}

// mountVolumes mounts the storage, the inputs and the user's own volumes, and tells the plan where they are.
func (r *Job) mountVolumes(spec *corev1.PodSpec) error {
	mountClaim(spec, r.target.Storage)
	for i, input := range r.Spec.Inputs {
		if input.Scheme() != "pvc" {
			continue
		}
		l, err := layout.ParseClaim(input.Source)
		if err != nil {
			return job.Errorf(job.ErrInvalid, "input %w", err)
		}
		// A subPath would create a missing folder, and so hide a mistake.
		at := "/stint/inputs/" + strconv.Itoa(i)
		Mount(spec, corev1.VolumeMount{MountPath: at, ReadOnly: true}, claimSource(l.Claim))
		r.Plan.Links = merge.Maps(r.Plan.Links, map[string]string{input.Destination(): path.Join(at, l.Dir)})
	}
	if strings.HasPrefix(r.Spec.Output, "pvc://") {
		l, err := layout.ParseClaim(r.Spec.Output)
		if err != nil {
			return job.Errorf(job.ErrInvalid, "output %w", err)
		}
		mountClaim(spec, l)
		r.Plan.Spec.Output = l.InPod()
	}
	if path.IsAbs(r.Spec.Output) && !r.mayOutlastPod(r.Spec.Output) {
		return job.Errorf(job.ErrInvalid, "output %s is on no claim or host path that the job can write to, so it would go with the pod: write pvc://CLAIM/PATH, or add it to kubernetes.mounts", r.Spec.Output)
	}
	return r.mountUserVolumes(spec)
}

// mountUserVolumes mounts kubernetes.mounts, and shared memory unless the user supplies it.
func (r *Job) mountUserVolumes(spec *corev1.PodSpec) error {
	ownShm := r.Options.HostIPC
	for i, m := range r.Options.Mounts {
		at := corev1.VolumeMount{MountPath: m.Path, SubPath: m.SubPath, ReadOnly: m.ReadOnly}
		var sources []corev1.VolumeSource
		if m.Claim != "" {
			sources = append(sources, claimSource(m.Claim))
		}
		if m.HostPath != "" {
			sources = append(sources, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: m.HostPath}})
		}
		if m.ConfigMap != "" {
			sources = append(sources, corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: m.ConfigMap}}})
		}
		if m.Secret != "" {
			sources = append(sources, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: m.Secret}})
		}
		if m.File != "" {
			sources = append(sources, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: r.Prefix + layout.FilesSuffix}})
			at.SubPath = fileKey(i)
		}
		clean := path.Clean(m.Path)
		switch {
		case len(sources) != 1, m.File != "" && m.SubPath != "":
			return job.Errorf(job.ErrInvalid, "kubernetes.mounts: %q needs exactly one of claim, hostPath, configMap, secret and file, and a file has no subPath", m.Path)
		case !path.IsAbs(clean) || clean == "/" || strings.HasPrefix(clean+"/", "/stint/"):
			return job.Errorf(job.ErrInvalid, "kubernetes.mounts: %q must be an absolute path outside /stint", m.Path)
		case clean == "/dev/shm":
			ownShm = true
		}
		Mount(spec, at, sources[0])
	}
	if ownShm && r.Options.SharedMemory > 0 {
		return job.Errorf(job.ErrInvalid, "kubernetes.sharedMemory has no effect with hostIPC or a mount at /dev/shm: drop one of them")
	}
	if !ownShm {
		// A container's own /dev/shm has 64 MiB, which a data loader's workers exhaust.
		shm := &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}
		if r.Options.SharedMemory > 0 {
			shm.SizeLimit = quantity.NewQuantity(int64(r.Options.SharedMemory), quantity.BinarySI)
		}
		Mount(spec, corev1.VolumeMount{Name: "shm", MountPath: "/dev/shm"}, corev1.VolumeSource{EmptyDir: shm})
	}
	return nil
}

// mayOutlastPod reports whether a folder is on a lasting volume. A patch or a training runtime may bring one that stint does not see.
func (r *Job) mayOutlastPod(folder string) bool {
	return r.Options.PodPatch != nil || r.Options.TrainJob != nil || slices.ContainsFunc(r.Options.Mounts, func(m job.KubernetesMount) bool {
		return m.Claim+m.HostPath != "" && !m.ReadOnly && strings.HasPrefix(path.Clean(folder)+"/", path.Clean(m.Path)+"/")
	})
}

func fileKey(mountIndex int) string { return "file-" + strconv.Itoa(mountIndex) }
