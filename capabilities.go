package stint

import (
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// checkCapabilities refuses whatever the spec asks for that the target would otherwise ignore.
func checkCapabilities(spec *job.Spec, target string, have driver.Capabilities) error {
	var missing, advice []string
	need := func(feature driver.Feature, used bool, words string) {
		if used && !have.Has(feature) && !slices.Contains(missing, words) {
			missing = append(missing, words)
			if text := have.Advice[feature]; text != "" {
				advice = append(advice, text)
			}
		}
	}
	roles := spec.ResolvedRoles()
	for _, role := range roles {
		need(driver.Image, role.Image != "", "--image")
		need(driver.CPUs, role.Resources.CPUs > 0, "--cpus")
		need(driver.Memory, role.Resources.Memory > 0, "--memory")
		need(driver.Disk, role.Resources.Disk > 0, "--disk")
		need(driver.GPUs, role.Resources.GPUs > 0, "--gpus")
		need(driver.GPUType, role.Resources.GPUType != "", "--gpu-type")
		need(driver.InstanceType, role.Resources.InstanceType != "", "--instance-type")
		need(driver.MultiNode, len(roles) > 1 || role.Count > 1, "several nodes")
	}
	need(driver.InPlace, spec.InPlace, "--in-place")
	need(driver.Elastic, spec.Nodes.Elastic(), "--nodes MIN:MAX")
	need(driver.Queue, spec.Queue != "", "--queue")
	need(driver.Priority, spec.Priority != nil, "--priority")
	need(driver.Share, spec.Share != "", "--share")
	need(driver.Hold, spec.Hold, "--hold")
	need(driver.After, len(spec.After) > 0, "--after")
	need(driver.Retries, spec.Retries > 0 || len(spec.Retry.Rules) > 0, "--retries")
	need(driver.Sweep, spec.Sweep != nil, "--sweep")
	need(driver.MaxParallel, spec.Sweep != nil && spec.Sweep.MaxParallel > 0, "--max-parallel")
	need(driver.Resume, spec.Resume != "", "--resume")
	need(driver.Interactive, spec.Interactive, "-i")
	need(driver.TensorBoard, spec.TensorBoard != "", "--tensorboard")
	if native := spec.Native; native != nil {
		need(driver.NativeFeature(native.Format), true, native.String())
	}
	for _, in := range spec.Inputs {
		if scheme := in.Scheme(); scheme != "" && !slices.Contains(have.InputSchemes, scheme) {
			missing = append(missing, "--input "+in.Source)
		}
	}
	if len(missing) == 0 {
		return checkOutput(spec, target, have)
	}
	if len(advice) < len(missing) {
		advice = append(advice, "leave that out, or choose another target with --on")
	}
	return job.Errorf(job.ErrUnsupported, "target %q does not support %s: %s", target, strings.Join(missing, ", "), strings.Join(advice, "; "))
}
