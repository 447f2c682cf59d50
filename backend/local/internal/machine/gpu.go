package machine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/stintml/stint/backend/local/internal/policy"
)

// smiTimeout allows for a driver that is not kept loaded, which takes seconds for each GPU.
const smiTimeout = 20 * time.Second

// GPU is one device. Its index is its place in [Machine.Found].
type GPU struct {
	UUID string `json:"uuid"`
	Name string `json:"name"`
}

// Program is a process that computes on a GPU.
type Program struct {
	GPU, PID int
	Name     string
}

// Ask runs a short command, such as nvidia-smi or docker. If it fails, the error is the first line
// that it printed, and its output is returned all the same.
func Ask(ctx context.Context, timeout time.Duration, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	var stdout, stderr bytes.Buffer
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		// nvidia-smi reports most of its failures on standard output.
		line, _, _ := strings.Cut(strings.TrimSpace(stderr.String()+stdout.String()), "\n")
		return stdout.String(), errors.New(cmp.Or(line, cmp.Or(ctx.Err(), err).Error()))
	}
	return stdout.String(), nil
}

func query(ctx context.Context, smi, what string) (string, error) {
	output, err := Ask(ctx, smiTimeout, smi, what, "--format=csv,noheader,nounits")
	if err != nil {
		return output, fmt.Errorf("%s failed: %w", smi, err)
	}
	return output, nil
}

// rows splits the lines that have n fields. The last field may contain commas.
func rows(output string, n int) [][]string {
	var found [][]string
	for line := range strings.Lines(output) {
		if fields := strings.SplitN(line, ",", n); len(fields) == n {
			for i := range fields {
				fields[i] = strings.TrimSpace(fields[i])
			}
			found = append(found, fields)
		}
	}
	return found
}

// ErrNoSMI means that the GPUs cannot be listed.
var ErrNoSMI = errors.New("nvidia-smi is not on PATH: install the NVIDIA driver, or set the target's gpus")

// FindGPUs fills in SMI and Found.
func (m *Machine) FindGPUs(ctx context.Context) error {
	smi, err := exec.LookPath("nvidia-smi")
	if err != nil {
		return ErrNoSMI
	}
	output, err := query(ctx, smi, "--query-gpu=index,uuid,name")
	found := parseGPUs(output)
	// nvidia-smi fails if one GPU is lost, and still lists the others.
	if err != nil && len(found) == 0 {
		return err
	}
	m.SMI = smi
	m.Found = found
	return nil
}

// lostGPU keeps the place of a device that nvidia-smi leaves out. A job that is given it fails its check, and moves on.
var lostGPU = GPU{Name: "lost"}

func parseGPUs(output string) []GPU {
	var gpus []GPU
	for _, row := range rows(output, 3) {
		index, err := strconv.Atoi(row[0])
		if err != nil || index < len(gpus) || index >= policy.MaxDevices {
			continue
		}
		for len(gpus) < index {
			gpus = append(gpus, lostGPU)
		}
		gpus = append(gpus, GPU{UUID: row[1], Name: row[2]})
	}
	return gpus
}

// Programs asks nvidia-smi which processes compute on the GPUs, stint's own jobs included.
func (m *Machine) Programs(ctx context.Context) ([]Program, error) {
	if m.SMI == "" || len(m.Found) == 0 {
		return nil, nil
	}
	output, err := query(ctx, m.SMI, "--query-compute-apps=gpu_uuid,pid,process_name")
	return m.parsePrograms(output), err
}

func (m *Machine) parsePrograms(output string) []Program {
	var programs []Program
	for _, row := range rows(output, 3) {
		index := slices.IndexFunc(m.Found, func(g GPU) bool { return g.UUID == row[0] })
		// The MPS server stays on every GPU that it serves, whether or not anything computes.
		if index >= 0 && !strings.HasSuffix(row[2], "nvidia-cuda-mps-server") {
			pid, _ := strconv.Atoi(row[1]) // 0 for a process that is hidden inside a container
			programs = append(programs, Program{GPU: index, PID: pid, Name: row[2]})
		}
	}
	return programs
}

// Busy returns the GPUs that the programs compute on.
func Busy(programs []Program) policy.Devices {
	var busy policy.Devices
	for _, p := range programs {
		busy |= policy.Device(p.GPU)
	}
	return busy
}

// Visible returns the GPUs that a value of CUDA_VISIBLE_DEVICES allows. As in
// CUDA, the list ends at the first entry that names no device.
func (m *Machine) Visible(list string) policy.Devices {
	var visible policy.Devices
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		index, err := strconv.Atoi(entry)
		if err != nil {
			index = slices.IndexFunc(m.Found, func(g GPU) bool { return len(entry) > len("GPU-") && strings.HasPrefix(g.UUID, entry) })
		}
		if index < 0 || index >= max(len(m.Found), m.GPUCount()) {
			break
		}
		visible |= policy.Device(index)
	}
	return visible
}

// OfType returns the GPUs whose name holds the words of kind: a100 and a100-80gb
// fit "NVIDIA A100-SXM4-80GB", rtx4090 fits "GeForce RTX 4090", and a10 fits neither.
func (m *Machine) OfType(kind string) policy.Devices {
	var found policy.Devices
	wanted := words(kind)
	for index, gpu := range m.Found {
		name := words(gpu.Name)
		for i := range len(name) - 1 {
			name = append(name, name[i]+name[i+1])
		}
		if len(wanted) > 0 && !slices.ContainsFunc(wanted, func(word string) bool { return !slices.Contains(name, word) }) {
			found |= policy.Device(index)
		}
	}
	return found
}

func words(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// Types lists the names of the GPUs that are handed out, each once.
func (m *Machine) Types() []string {
	var names []string
	for _, gpu := range m.Found[:min(len(m.Found), m.GPUCount())] {
		if !slices.Contains(names, gpu.Name) {
			names = append(names, gpu.Name)
		}
	}
	return names
}
