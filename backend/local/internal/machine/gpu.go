package machine

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/gpu"
)

// DriverTime allows for a driver that is not kept loaded, which takes seconds for each GPU.
const DriverTime = 20 * time.Second

// FindGPUs looks for a driver, and fills in Source and Found. After a failure they are as they were.
func (m *Machine) FindGPUs(ctx context.Context, depth gpu.Depth) (*gpu.Survey, error) {
	ctx, cancel := context.WithTimeout(ctx, DriverTime)
	defer cancel()
	source, survey, err := gpu.Find(ctx, m.Settings.GPUVendor, depth)
	if err != nil {
		return nil, err
	}
	m.Source = source
	m.Found = survey.Devices
	return survey, nil
}

// GPUVendor returns whose GPUs are handed out.
func (m *Machine) GPUVendor() gpu.Vendor {
	if m.Settings.GPUVendor == gpu.AMD || m.Settings.GPUVendor == "" && m.Vendor == gpu.AMD {
		return gpu.AMD
	}
	return gpu.NVIDIA
}

// CountFound returns the number of GPUs that the driver knows of, which leaves out MIG instances.
func (m *Machine) CountFound() int {
	if first := slices.IndexFunc(m.Found, func(d gpu.Device) bool { return d.Instance }); first >= 0 {
		return first
	}
	return len(m.Found)
}

func (m *Machine) where(holds func(gpu.Device) bool) (found policy.Devices) {
	for index, d := range m.Found {
		if holds(d) {
			found |= policy.Device(index)
		}
	}
	return found
}

// Instances returns the devices that are parts of a GPU in MIG mode.
func (m *Machine) Instances() policy.Devices {
	return m.where(func(d gpu.Device) bool { return d.Instance })
}

// meant returns the devices that would be handed out if all were sound.
func (m *Machine) meant() policy.Devices {
	count := m.CountFound()
	if m.Settings.GPUs != nil {
		count = *m.Settings.GPUs
	}
	meant := policy.FirstDevices(count)&^m.Instances() | m.where(func(d gpu.Device) bool { return d.Instance && d.Parent < count })
	// Beside a card, a processor's graphics are far slower, and often of a kind that PyTorch is not built for.
	if integrated := m.where(func(d gpu.Device) bool { return d.Integrated }); meant&^integrated != 0 {
		meant &^= integrated
	}
	return meant
}

// Faulty returns the GPUs that are held back because of a problem.
func (m *Machine) Faulty() policy.Devices {
	return m.meant() & m.where(func(d gpu.Device) bool { return d.Problem != "" })
}

// Offered returns the devices that are handed out.
func (m *Machine) Offered() policy.Devices {
	return m.meant() &^ m.where(func(d gpu.Device) bool { return d.Problem != "" || d.Split })
}

// Problems says what is wrong with each of the faulty GPUs, or is empty.
func (m *Machine) Problems() string {
	var problems []string
	for index := range m.Faulty().All() {
		problems = append(problems, m.Label(index)+" is not handed out: "+m.Found[index].Problem)
	}
	return strings.Join(problems, "; ")
}

// Label names a device for the user.
func (m *Machine) Label(index int) string {
	if index < len(m.Found) && m.Found[index].Instance {
		return m.Found[index].UUID
	}
	return "GPU " + strconv.Itoa(index)
}

// Names returns what a job's variables call the devices.
func (m *Machine) Names(devices policy.Devices) []string {
	if m.GPUVendor() == gpu.AMD {
		return devices.Indexes() // the partitions of one card may share a UUID
	}
	return gpu.Names(m.Found, slices.Collect(devices.All()))
}

// Named returns the device that has one of the [Machine.Names], or none.
func (m *Machine) Named(name string) policy.Devices {
	if index, err := strconv.Atoi(name); err == nil && index >= 0 {
		return policy.Device(index)
	}
	return m.where(func(d gpu.Device) bool { return name != "" && d.UUID == name })
}

// Visible returns the GPUs that a shell's variables allow.
func (m *Machine) Visible(env map[string]string) (visible policy.Devices) {
	if len(m.Limits(env)) == 0 {
		return policy.FirstDevices(policy.MaxDevices)
	}
	devices := slices.Clone(m.Found)
	for m.Settings.GPUs != nil && len(devices) < *m.Settings.GPUs {
		devices = append(devices, gpu.Device{})
	}
	for _, index := range gpu.Visible(m.GPUVendor(), devices, env) {
		visible |= policy.Device(index)
	}
	return visible
}

// Limits describes each of a shell's variables that chooses among the GPUs.
func (m *Machine) Limits(env map[string]string) (limits []string) {
	for _, variable := range gpu.Variables(m.GPUVendor()) {
		if list, set := env[variable]; set {
			limits = append(limits, variable+" is "+strconv.Quote(list))
		}
	}
	return limits
}

// OfType returns the GPUs whose name holds the words of kind: a100 and a100-80gb
// fit "NVIDIA A100-SXM4-80GB", rtx4090 fits "GeForce RTX 4090", and a10 fits neither.
func (m *Machine) OfType(kind string) policy.Devices {
	var found policy.Devices
	wanted := words(kind)
	for index, d := range m.Found {
		name := words(d.Name)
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
	for index := range m.Offered().All() {
		if index < len(m.Found) && !slices.Contains(names, m.Found[index].Name) {
			names = append(names, m.Found[index].Name)
		}
	}
	return names
}
