package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// This file reads the files of AMD's driver. ROCm numbers the GPUs in the order of the nodes here, which
// amd-smi and rocm-smi need not follow.

const (
	kfdDevice    = "dev/kfd"
	kfdNodes     = "sys/class/kfd/kfd/topology/nodes"
	kfdProcesses = "sys/class/kfd/kfd/proc"
	// modelTable comes with libdrm, and is where ROCm gets the name of a consumer card.
	modelTable = "share/libdrm/amdgpu.ids"
)

// integratedTargets are the processors that LLVM's user guide for AMDGPU lists as APUs, less the Instinct MI300A.
var integratedTargets = []string{
	"gfx700", "gfx703", "gfx705", "gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036",
	"gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
}

func (r Root) amdSource() (Source, bool) {
	source := Source{Vendor: AMD, Root: r}
	if r.has(kfdNodes) {
		return source, true
	}
	source.Program = cmp.Or(lookPath(rocmInfo), lookPath(r.path("opt/rocm/bin", rocmInfo)))
	return source, source.Program != ""
}

// kfdNode is a GPU in the driver's topology.
type kfdNode struct {
	id         string
	properties map[string]uint64
}

func (n kfdNode) render() string { return fmt.Sprintf("renderD%d", n.properties["drm_render_minor"]) }

// target returns a name such as gfx90a. The driver packs its three numbers into one, with two decimal digits for each.
func (n kfdNode) target() string {
	version := n.properties["gfx_target_version"]
	if version == 0 {
		return ""
	}
	return fmt.Sprintf("gfx%d%x%x", version/10000, version/100%100, version%100)
}

// parseProperties reads lines that each have a name and a number.
func parseProperties(text string) map[string]uint64 {
	properties := map[string]uint64{}
	for line := range strings.Lines(text) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseUint(number, 10, 64); err == nil {
			properties[name] = value
		}
	}
	return properties
}

// parseModel looks a device up in modelTable, whose rows are the device, the revision and the name.
func parseModel(table string, device, revision uint64) string {
	for _, row := range Rows(table, 3) {
		if strings.EqualFold(row[0]+","+row[1], fmt.Sprintf("%04X,%02X", device, revision)) {
			return row[2]
		}
	}
	return ""
}

// read returns "" for a file that this driver or device lacks.
func (r Root) read(names ...string) string {
	data, _ := os.ReadFile(r.path(names...))
	return strings.TrimSpace(string(data))
}

func (r Root) readBytes(names ...string) *int64 {
	value, err := strconv.ParseInt(r.read(names...), 10, 64)
	if err != nil {
		return nil
	}
	return &value
}

// kfdGPUs returns the GPUs as ROCm numbers them. Like ROCm, it leaves out those that a container was not given, which
// have no device file, and those that a control group denies, whose properties cannot be read.
func (r Root) kfdGPUs() (nodes []kfdNode) {
	entries, _ := os.ReadDir(r.path(kfdNodes)) // without the driver there is no GPU
	for number := range len(entries) {
		dir := filepath.Join(kfdNodes, strconv.Itoa(number))
		node := kfdNode{id: r.read(dir, "gpu_id"), properties: parseProperties(r.read(dir, "properties"))}
		if node.properties["simd_count"] > 0 && r.has("dev/dri/"+node.render()) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// SurveyAMD is [Source.Survey] for the files of AMD's driver alone.
func (r Root) SurveyAMD(ctx context.Context, depth Depth) (*Survey, error) {
	// A read blocks while the driver resets a GPU.
	return abandonable(ctx, "AMD's driver", func() (*Survey, error) {
		s := &Survey{}
		for _, node := range r.kfdGPUs() {
			card := filepath.Join("sys/class/drm", node.render(), "device")
			use := Use{
				Percent:     Figure(r.read(card, "gpu_busy_percent")),
				MemoryBytes: r.readBytes(card, "mem_info_vram_used"), MemoryTotal: r.readBytes(card, "mem_info_vram_total"),
			}
			if depth == WithPrograms {
				use.Programs, use.Err = r.kfdPrograms(node)
			}
			if errors.Is(use.Err, fs.ErrNotExist) {
				s.Blind = true
				use.Err = nil
			}
			s.add(r.kfdDevice(node, card), use)
		}
		return s, nil
	})
}

func (r Root) kfdDevice(node kfdNode, card string) Device {
	d := Device{Integrated: slices.Contains(integratedTargets, node.target())}
	if id := node.properties["unique_id"]; id != 0 {
		d.UUID = fmt.Sprintf("GPU-%016x", id)
	}
	// Only a server's card knows its own name.
	name := r.read(card, "product_name")
	revision, _ := strconv.ParseUint(r.read(card, "revision"), 0, 8)
	for _, prefix := range []string{"opt/amdgpu", "usr"} {
		if name == "" {
			name = parseModel(r.read(prefix, modelTable), node.properties["device_id"], revision)
		}
	}
	d.Name = amdName(name, node.target())
	for _, file := range []string{kfdDevice, "dev/dri/" + node.render()} {
		if err := unix.Access(r.path(file), unix.R_OK|unix.W_OK); err != nil {
			d.Problem = fmt.Sprintf("you cannot open /%s: %v", file, err)
			d.Fix = "join the groups render and video (`sudo usermod -aG render,video $USER`) and log in again; in a container, add --device /dev/kfd"
		}
	}
	return d
}

func amdName(model, target string) string {
	model = cmp.Or(model, "AMD GPU")
	if target == "" {
		return model
	}
	return model + " (" + target + ")"
}

// kfdPrograms reads a folder for each process. That has a file for every GPU, whether or not the process uses it.
func (r Root) kfdPrograms(node kfdNode) (programs []Program, _ error) {
	entries, err := os.ReadDir(r.path(kfdProcesses))
	for _, entry := range entries {
		memory := r.readBytes(kfdProcesses, entry.Name(), "vram_"+node.id)
		if pid, err := strconv.Atoi(entry.Name()); err == nil && memory != nil && *memory > 0 {
			programs = append(programs, Program{PID: pid, Name: cmp.Or(r.read("proc", entry.Name(), "comm"), "a program"), MemoryBytes: memory})
		}
	}
	return programs, err
}

// AMDDriverVersion returns "" for the driver that comes with the kernel, which has no version of its own.
func (r Root) AMDDriverVersion() string { return r.read("sys/module/amdgpu/version") }

// AMDFiles returns the device files that a container needs for the GPUs which env lets a program see.
func (r Root) AMDFiles(env map[string]string) []string {
	nodes := r.kfdGPUs()
	devices := make([]Device, len(nodes))
	for i, node := range nodes {
		devices[i].UUID = fmt.Sprintf("GPU-%016x", node.properties["unique_id"])
	}
	files := []string{r.path(kfdDevice)}
	for _, index := range Visible(AMD, devices, env) {
		files = append(files, r.path("dev/dri", nodes[index].render()))
	}
	return files
}
