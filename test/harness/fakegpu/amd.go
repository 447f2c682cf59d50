package fakegpu

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// AMDCard is a GPU as AMD's driver describes it.
type AMDCard struct {
	// Target is the driver's gfx_target_version, and Device the card's PCI ID.
	Target, Device int
	// Product is empty for a consumer card.
	Product string
}

// Cards that exist.
var (
	MI210     = AMDCard{Target: 90010, Device: 0x740f, Product: "AMD Instinct MI210"}
	RX7900XTX = AMDCard{Target: 110000, Device: 0x744c}
	// RyzenGraphics is the part of a desktop processor.
	RyzenGraphics = AMDCard{Target: 100306, Device: 0x13c0}
)

// AMD writes the files of AMD's driver below root, for a processor and the cards. Card N has the ID 1000+N, the UUID
// GPU-00000000000000aN and the device file renderD(128+N). It is 10*N percent busy, and has N GiB of 64 in use.
//
// The topology follows node_show in Linux's drivers/gpu/drm/amd/amdkfd/kfd_topology.c, and the files of a card follow the
// kernel's documentation of amdgpu. The table of names has the syntax that heads libdrm's amdgpu.ids.
func AMD(tb testing.TB, root string, cards ...AMDCard) {
	tb.Helper()
	const nodes = "sys/class/kfd/kfd/topology/nodes/"
	files := map[string]string{
		"dev/kfd":                     "",
		"sys/module/amdgpu/version":   "6.10.5\n",
		"usr/share/libdrm/amdgpu.ids": "# device_id,\trevision_id,\tproduct_name\n1.0.0\n744C,\tC8,\tAMD Radeon RX 7900 XTX\n744C,\tCC,\tAMD Radeon RX 7900 XT\n",
		nodes + "0/gpu_id":            "0\n",
		nodes + "0/properties":        "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\nvendor_id 0\ndevice_id 0\ndrm_render_minor 0\n",
	}
	for n, card := range cards {
		node := fmt.Sprint(nodes, n+1, "/")
		device := fmt.Sprintf("sys/class/drm/renderD%d/device/", 128+n)
		files[fmt.Sprint("dev/dri/renderD", 128+n)] = ""
		files[node+"gpu_id"] = fmt.Sprintln(1000 + n)
		files[node+"properties"] = fmt.Sprintf(
			"cpu_cores_count 0\nsimd_count 192\ngfx_target_version %d\nvendor_id 4098\ndevice_id %d\ndrm_render_minor %d\nlocal_mem_size 0\nunique_id %d\n",
			card.Target, card.Device, 128+n, 0xa0+n)
		files[device+"revision"] = "0xc8\n"
		files[device+"gpu_busy_percent"] = fmt.Sprintln(10 * n)
		files[device+"mem_info_vram_used"] = fmt.Sprintln(n << 30)
		files[device+"mem_info_vram_total"] = fmt.Sprintln(64 << 30)
		if card.Product != "" {
			files[device+"product_name"] = card.Product + "\n"
		}
	}
	for name, content := range files {
		Write(tb, root, name, content)
	}
	if err := os.MkdirAll(filepath.Join(root, "sys/class/kfd/kfd/proc"), 0o755); err != nil {
		tb.Fatal(err)
	}
}

// AMDProgram adds a process that holds so many MiB on each card. It has a file for each, even if it holds nothing
// there (kfd_procfs_add_sysfs_files in kfd_process.c).
func AMDProgram(tb testing.TB, root string, pid int, name string, mebibytes ...int) {
	tb.Helper()
	Write(tb, root, fmt.Sprintf("proc/%d/comm", pid), name+"\n")
	for n, held := range mebibytes {
		Write(tb, root, fmt.Sprintf("sys/class/kfd/kfd/proc/%d/vram_%d", pid, 1000+n), fmt.Sprintln(held<<20))
	}
}
