package gpu

import (
	"slices"
	"strconv"
	"strings"
)

// The variables that choose a program's GPUs. CUDA reads only its own. On AMD's GPUs, ROCr's is applied first.
// HIP then chooses among those that are left, numbered from 0, by its own variable or else by CUDA's.
const (
	CUDAVariable   = "CUDA_VISIBLE_DEVICES"
	ROCrVariable   = "ROCR_VISIBLE_DEVICES"
	HIPVariable    = "HIP_VISIBLE_DEVICES"
	openCLVariable = "GPU_DEVICE_ORDINAL"
)

// Variables returns those that choose among a vendor's GPUs.
func Variables(vendor Vendor) []string {
	if vendor == AMD {
		return []string{ROCrVariable, HIPVariable, CUDAVariable, openCLVariable}
	}
	return []string{CUDAVariable}
}

// Give sets the variables so that a program sees these devices and no others.
func Give(vendor Vendor, names []string, env map[string]string) {
	for _, variable := range Variables(vendor) {
		delete(env, variable)
	}
	env[CUDAVariable] = strings.Join(names, ",")
	if vendor != AMD {
		return
	}
	env[ROCrVariable] = env[CUDAVariable]
	// Scripts count their GPUs in CUDA's variable and narrow it. HIP's would override that, so it stays unset.
	fromZero := make([]string, len(names))
	for i := range names {
		fromZero[i] = strconv.Itoa(i)
	}
	env[CUDAVariable] = strings.Join(fromZero, ",")
	if len(names) == 0 {
		env[HIPVariable] = "" // PyTorch takes an empty list of ROCr's by itself for one device
	}
}

// Given returns the list that [Give] or a scheduler has set.
func Given(vendor Vendor, env map[string]string) string {
	if list, set := env[ROCrVariable]; set && vendor == AMD {
		return list
	}
	return env[CUDAVariable]
}

// Visible returns the indexes of the devices that env lets a program see.
func Visible(vendor Vendor, devices []Device, env map[string]string) []int {
	visible := make([]int, len(devices))
	for i := range visible {
		visible[i] = i
	}
	last := CUDAVariable
	if vendor == AMD {
		if list, set := env[ROCrVariable]; set {
			visible = choose(devices, visible, list)
		}
		if _, set := env[HIPVariable]; set {
			last = HIPVariable
		}
	}
	if list, set := env[last]; set {
		visible = choose(devices, visible, list)
	}
	return visible
}

// choose reads a list of places in from, and of UUIDs or their starts. The list ends at the first entry that names no
// device. A GPU in MIG mode stands for its instances.
func choose(devices []Device, from []int, list string) (chosen []int) {
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		place, err := strconv.Atoi(entry)
		if err != nil {
			place = slices.IndexFunc(from, func(i int) bool { return len(entry) > len("GPU-") && strings.HasPrefix(devices[i].UUID, entry) })
		}
		if place < 0 || place >= len(from) || err == nil && devices[from[place]].Instance {
			break
		}
		for _, i := range from {
			named := i == from[place] || devices[i].Instance && devices[i].Parent == from[place]
			if named && !slices.Contains(chosen, i) {
				chosen = append(chosen, i)
			}
		}
	}
	return chosen
}

// Names returns what to call some of NVIDIA's devices in CUDA's variable. That is their indexes where CUDA is sure to count as
// nvidia-smi does, since some libraries take nothing else. NVIDIA does not say how it counts a GPU that is lost or split.
func Names(devices []Device, indexes []int) []string {
	var numbers, uuids []string
	sure := true
	for _, index := range indexes {
		numbers = append(numbers, strconv.Itoa(index))
		if index < len(devices) && devices[index].UUID != "" {
			uuids = append(uuids, devices[index].UUID)
			sure = sure && !slices.ContainsFunc(devices[:index], func(d Device) bool { return d.Problem != "" })
		}
	}
	sure = sure && !slices.ContainsFunc(devices, func(d Device) bool { return d.Split })
	if sure || len(uuids) < len(numbers) {
		return numbers
	}
	return uuids
}
