package runtimes

import (
	"strings"
	"testing"

	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/fakegpu"
)

// The flags are those of "Running ROCm Docker containers" in AMD's manual, and of the CUDA on WSL User Guide.
func TestContainersOnAMDAndOnWSL(t *testing.T) {
	for _, c := range []struct {
		engine     string
		vendor     gpu.Vendor
		want, seen string
	}{
		{"docker", gpu.AMD, "--device=/dev/kfd --device=/dev/dri/renderD130 --group-add=", ""},
		{"podman", gpu.AMD, "--device=/dev/kfd --device=/dev/dri/renderD130 --group-add=", ""},
		{"apptainer", gpu.AMD, "--rocm", "2"},
		{"docker", gpu.NVIDIA, "--gpus=all", "2"},
		{"podman", gpu.NVIDIA, "--device=nvidia.com/gpu=all", "2"},
	} {
		root := t.TempDir()
		t.Setenv(gpu.RootVariable, root)
		if c.vendor == gpu.AMD {
			fakegpu.AMD(t, root, fakegpu.MI210, fakegpu.MI210, fakegpu.MI210)
		} else {
			fakegpu.Write(t, root, "dev/dxg", "")
		}
		replica, env := newNode(t, job.Spec{Image: "python:3", Resources: job.Resources{GPUs: 1}}, map[string]string{"bin/docker": "#!/bin/sh\n"})
		replica.Plan.Site.Container = c.engine
		replica.GPUVendor = c.vendor
		gpu.Give(c.vendor, []string{"2"}, env)
		container, err := NewContainer(t.Context(), replica, env)
		line := strings.ReplaceAll(strings.Join(container.Run, " "), root, "")
		if seen := gpu.Given(c.vendor, container.Env); err != nil || !strings.Contains(line, c.want) || seen != c.seen {
			t.Errorf("%s with %s: %s, seeing %q (%v)", c.engine, c.vendor, line, seen, err)
		}
	}
}
