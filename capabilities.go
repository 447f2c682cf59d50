package stint

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/internal/storage"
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
	need(driver.UntilDone, spec.UntilDone, "--until-done")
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

// checkFilter refuses a condition that means nothing on the target, where an empty list would mislead.
func checkFilter(filter job.Filter, target string, have driver.Capabilities) error {
	switch {
	case filter.Share != "" && !have.Has(driver.Share):
		return job.Errorf(job.ErrUnsupported, "target %q has no shares: leave out --share, or choose another target with --on", target)
	case filter.QuotaShare != "" && !have.Has(driver.QuotaShares):
		return job.Errorf(job.ErrUnsupported, "target %q has no quota shares: leave out --quota-share, or choose another target with --on", target)
	}
	return nil
}

// checkOutput refuses an output that cannot be written to, which the job would discover only after it had run.
func checkOutput(spec *job.Spec, target string, have driver.Capabilities) error {
	// A driver that declares no schemes checks for itself.
	if spec.Output == "" || have.OutputSchemes == nil {
		return nil
	}
	choices := strings.Join(have.OutputSchemes, ":// or ") + "://"
	scheme := job.Input{Source: spec.Output}.Scheme()
	first, _, _ := strings.Cut(spec.Output, "/")
	switch {
	case scheme == "remote" || scheme == "file":
		return job.Errorf(job.ErrInvalid, "--output-uri %s: a folder is always one on the target, so give its path alone", spec.Output)
	case scheme != "" && !slices.Contains(have.OutputSchemes, scheme):
		return job.Errorf(job.ErrUnsupported, "--output-uri: target %q cannot write to %s://, but to %s: use that, or choose another target with --on", target, scheme, choices)
	case scheme != "":
		_, place, _ := strings.Cut(spec.Output, "://")
		place = strings.TrimRight(place, "/")
		badKey := scheme == "s3" && storage.CheckName(place) != nil
		if place == "" || place[0] == '/' || badKey {
			return job.Errorf(job.ErrInvalid, "--output-uri %s names no place: write %s://NAME/PATH, with no empty, . or .. part", spec.Output, scheme)
		}
	case strings.HasSuffix(first, ":"):
		return job.Errorf(job.ErrInvalid, "--output-uri %s is neither a folder nor a URI: a URI starts with %s, and a folder of that name with ./", spec.Output, choices)
	case have.Has(driver.SameMachine):
		spec.Output = textfile.ExpandHome(spec.Output)
		return checkWritable(spec.Output)
	case !path.IsAbs(spec.Output) && !strings.HasPrefix(spec.Output, "{{"):
		return job.Errorf(job.ErrInvalid, "--output-uri %s is a relative path, and the job runs on %q: give an absolute path there, or a URI that starts with %s", spec.Output, target, choices)
	}
	return nil
}

// checkWritable reports why a folder, which need not exist yet, cannot be filled.
func checkWritable(folder string) error {
	existing := filepath.Clean(folder)
	info, err := os.Stat(existing)
	for errors.Is(err, fs.ErrNotExist) && filepath.Dir(existing) != existing {
		existing = filepath.Dir(existing)
		info, err = os.Stat(existing)
	}
	switch {
	case err != nil:
		err = errors.Unwrap(err)
	case !info.IsDir():
		err = unix.ENOTDIR
	default:
		err = unix.Access(existing, unix.W_OK|unix.X_OK)
	}
	if err != nil {
		return job.Errorf(job.ErrInvalid, "--output-uri: cannot write in %s: %v; choose another folder", existing, err)
	}
	return nil
}
