package kubernetes

import (
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"

	"github.com/stintml/stint/job"
)

// Paths in a pod.
const (
	// inputDir joins the agent's parts, the job's ConfigMap and its Secrets.
	inputDir       = "/stint/in"
	workDir        = "/stint/work"
	claimsDir      = "/stint/claims"
	rootDir        = workDir + "/tree"
	agentPath      = workDir + "/stint-agent"
	privateFile    = inputDir + "/" + keyPrivate
	terminationLog = corev1.TerminationMessagePathDefault
)

// Keys of the job's ConfigMap and Secrets.
const (
	keyPlan    = "plan.json"
	keyPrivate = "private.json"
	// keyOutput keeps the Spec's output where the plan has it as a path in the pod.
	keyOutput = "output"
	// keyNodes is the size that an elastic job was scaled to.
	keyNodes = "nodes"
	// keyStop, or keyStop.TRIAL, ends a pod that starts after a cancel.
	keyStop = "stop"

	privateSuffix = "-private"
	filesSuffix   = "-files"
)

// unpackScript joins the agent for this node's architecture.
const unpackScript = `set -e
case "$(uname -m)" in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; *) arch=$(uname -m) ;; esac
[ -e ` + inputDir + `/agent-$arch-00 ] || { echo "stint has no agent for this node's architecture, $arch" >&2; exit 125; }
cat ` + inputDir + `/agent-$arch-* | gzip -dc >` + agentPath + `.new
chmod 755 ` + agentPath + `.new
mv ` + agentPath + `.new ` + agentPath + `
`

// runScript starts the agent. The index may be the end of the pod's name. A user that the image does not know gets a home and a name.
const runScript = `trap 'exit 213' TERM
` + unpackScript + `[ -z "$STINT_POD_INDEX" ] || export STINT_POD_INDEX=${STINT_POD_INDEX##*-}
for stop in ` + keyStop + ` ` + keyStop + `.$((${STINT_POD_INDEX:-0} / ${STINT_POD_TRIAL_SIZE:-1})); do [ ! -e ` + inputDir + `/$stop ] || exit 130; done
[ ! -e ` + inputDir + `/` + keyNodes + ` ] || set -- "$@" --nodes "$(cat ` + inputDir + `/` + keyNodes + `)"
[ -w "$HOME" ] || { export HOME=` + workDir + `/home; mkdir -p $HOME; }
id -un >/dev/null 2>&1 || export USER="${USER:-stint}"
exec ` + agentPath + ` run --plan ` + inputDir + `/` + keyPlan + ` "$@"`

// mountAgent gives a pod what unpackScript needs, and keeps it off nodes that it has no agent for.
func mountAgent(spec *corev1.PodSpec, agents []*agentParts, more ...corev1.VolumeProjection) {
	var sources []corev1.VolumeProjection
	for _, agent := range agents {
		for i := range agent.Count {
			sources = append(sources, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: agent.partName(i)},
			}})
		}
	}
	if len(agents) == 1 {
		spec.NodeSelector = merged(spec.NodeSelector, map[string]string{corev1.LabelArchStable: agents[0].Arch})
	}
	mount(spec, corev1.VolumeMount{Name: "stint-in", MountPath: inputDir, ReadOnly: true},
		corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: append(sources, more...)}})
	mount(spec, corev1.VolumeMount{Name: "stint-work", MountPath: workDir}, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
}

func (r *rendering) inputSources() []corev1.VolumeProjection {
	sources := []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: r.stem}}}}
	for _, name := range r.codeSecrets {
		sources = append(sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: name}}})
	}
	if len(r.request.Secrets) > 0 {
		// It is erased when the job ends, which may be before a pod leaves.
		sources = append(sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: r.stem + privateSuffix}, Optional: new(true),
		}})
	}
	return sources
}

func mount(spec *corev1.PodSpec, at corev1.VolumeMount, source corev1.VolumeSource) {
	// A pod that names one claim in two volumes never starts.
	if i := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && source.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == source.PersistentVolumeClaim.ClaimName
	}); i >= 0 {
		at.Name = spec.Volumes[i].Name
	} else {
		if at.Name == "" {
			at.Name = "volume-" + strconv.Itoa(len(spec.Volumes))
		}
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: at.Name, VolumeSource: source})
	}
	if main := &spec.Containers[0]; !slices.Contains(main.VolumeMounts, at) {
		main.VolumeMounts = append(main.VolumeMounts, at)
	}
}

func claimSource(name string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func mountClaim(spec *corev1.PodSpec, l location) {
	if l.claim != "" {
		mount(spec, corev1.VolumeMount{MountPath: path.Join(claimsDir, l.claim)}, claimSource(l.claim))
	}
}

// mountVolumes mounts the storage, the inputs and the user's own volumes, and tells the plan where they are.
func (r *rendering) mountVolumes(spec *corev1.PodSpec) error {
	mountClaim(spec, r.storage)
	for i, input := range r.spec.Inputs {
		if input.Scheme() != "pvc" {
			continue
		}
		l, err := parseClaim(input.Source)
		if err != nil {
			return job.Errorf(job.ErrInvalid, "input %w", err)
		}
		// A subPath would create a missing folder, and so hide a mistake.
		at := "/stint/inputs/" + strconv.Itoa(i)
		mount(spec, corev1.VolumeMount{MountPath: at, ReadOnly: true}, claimSource(l.claim))
		r.plan.Links = merged(r.plan.Links, map[string]string{input.Destination(): path.Join(at, l.dir)})
	}
	if strings.HasPrefix(r.spec.Output, "pvc://") {
		l, err := parseClaim(r.spec.Output)
		if err != nil {
			return job.Errorf(job.ErrInvalid, "output %w", err)
		}
		mountClaim(spec, l)
		r.plan.Spec.Output = l.inPod()
	}
	ownShm := r.options.HostIPC
	for i, m := range r.options.Mounts {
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
			sources = append(sources, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: r.stem + filesSuffix}})
			at.SubPath = fileKey(i)
		}
		switch clean := path.Clean(m.Path); {
		case len(sources) != 1 || m.File != "" && m.SubPath != "":
			return job.Errorf(job.ErrInvalid, "kubernetes.mounts: %q needs exactly one of claim, hostPath, configMap, secret and file, and a file has no subPath", m.Path)
		case !path.IsAbs(clean) || clean == "/" || strings.HasPrefix(clean+"/", "/stint/"):
			return job.Errorf(job.ErrInvalid, "kubernetes.mounts: %q must be an absolute path outside /stint", m.Path)
		case clean == "/dev/shm":
			ownShm = true
		}
		mount(spec, at, sources[0])
	}
	if ownShm && r.options.SharedMemory > 0 {
		return job.Errorf(job.ErrInvalid, "kubernetes.sharedMemory has no effect with hostIPC or a mount at /dev/shm: drop one of them")
	}
	if !ownShm {
		// A container's own /dev/shm has 64 MiB, which a data loader's workers exhaust.
		shm := &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}
		if r.options.SharedMemory > 0 {
			shm.SizeLimit = quantity.NewQuantity(int64(r.options.SharedMemory), quantity.BinarySI)
		}
		mount(spec, corev1.VolumeMount{Name: "shm", MountPath: "/dev/shm"}, corev1.VolumeSource{EmptyDir: shm})
	}
	return nil
}

func fileKey(mountIndex int) string { return "file-" + strconv.Itoa(mountIndex) }
