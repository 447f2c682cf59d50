package runtimes

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/gpu"
)

// giveGPUs returns the flags that give a container of Docker's or Podman's the replica's GPUs and no others, which it
// then numbers from 0. env is the environment outside, and it adds what is needed to that inside.
func giveGPUs(replica *launch.Replica, env, inside map[string]string) []string {
	root := gpu.OwnRoot()
	devices := cmp.Or(env[gpu.CUDAVariable], "all")
	// WSL has one device file for all its GPUs.
	if root.IsWSL() && replica.Resources().GPUs > 0 {
		devices = "all"
		passGPUVariables(replica, env, inside)
	}
	switch {
	case replica.Resources().GPUs == 0:
		return []string{"--env=NVIDIA_VISIBLE_DEVICES=void"} // CUDA's images ask for all of them.
	case replica.GPUVendor == gpu.AMD:
		return amdArgs(engine(replica), root.AMDFiles(env))
	case engine(replica) == "docker" && devices == "all":
		return []string{"--gpus=all"}
	case engine(replica) == "docker":
		return []string{`--gpus="device=` + devices + `"`}
	}
	var args []string
	for device := range strings.SplitSeq(devices, ",") {
		args = append(args, "--device=nvidia.com/gpu="+device)
	}
	return args
}

// amdArgs passes device files. They belong to a group, usually render, that the image may know by another number.
func amdArgs(engine string, files []string) []string {
	var devices, groups []string
	for _, file := range files {
		devices = append(devices, "--device="+file)
		if info, err := os.Stat(file); err == nil {
			groups = append(groups, "--group-add="+strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Gid)))
		}
	}
	if engine == "podman" && os.Getuid() != 0 {
		groups = []string{"--group-add=keep-groups"} // the host's numbers mean nothing in a user namespace
	}
	slices.Sort(groups)
	return append(devices, slices.Compact(groups)...)
}

// passGPUVariables is for a container that has the device files of all the node's GPUs.
func passGPUVariables(replica *launch.Replica, env, inside map[string]string) {
	for _, variable := range gpu.Variables(replica.GPUVendor) {
		if devices, set := env[variable]; set {
			inside[variable] = devices
		}
	}
}

func apptainerGPUArgs(replica *launch.Replica) []string {
	switch {
	case replica.Resources().GPUs == 0:
		return nil
	case replica.GPUVendor == gpu.AMD:
		return []string{"--rocm"}
	}
	return []string{"--nv"}
}
