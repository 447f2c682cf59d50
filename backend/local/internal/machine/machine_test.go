package machine

import (
	"math"
	"strings"
	"testing"

	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
)

func machineWith(devices ...gpu.Device) *Machine { return &Machine{Found: devices} }

func TestWhatIsOffered(t *testing.T) {
	card, graphics := gpu.Device{}, gpu.Device{Integrated: true}
	instance := gpu.Device{Instance: true, Parent: 1}
	for name, c := range map[string]struct {
		machine *Machine
		gpus    *int
		want    policy.Devices
	}{
		"not a lost one":                {machineWith(card, gpu.Device{Problem: gpu.Lost}, card), nil, 0b101},
		"instances":                     {machineWith(card, gpu.Device{Split: true}, instance, instance), nil, 0b1101},
		"no instance past the limit":    {machineWith(card, gpu.Device{Split: true}, instance, instance), new(1), 0b1},
		"no graphics beside a card":     {machineWith(graphics, card), nil, 0b10},
		"graphics if there is no other": {machineWith(graphics), nil, 0b1},
	} {
		c.machine.Settings.GPUs = c.gpus
		if got := c.machine.Offered(); got != c.want {
			t.Errorf("%s: got %b, want %b", name, got, c.want)
		}
	}
}

func TestOfTypeMatchesWholeWords(t *testing.T) {
	m := machineWith(gpu.Device{Name: "NVIDIA A100-SXM4-80GB"}, gpu.Device{Name: "NVIDIA A10"}, gpu.Device{Name: "NVIDIA GeForce RTX 4090"})
	for kind, want := range map[string]policy.Devices{
		"a100": 0b001, "A100-80GB": 0b001, "a100-40gb": 0, "a10": 0b010, "rtx4090": 0b100, "4090": 0b100, "nvidia": 0b111, "h100": 0, "-": 0,
	} {
		if got := m.OfType(kind); got != want {
			t.Errorf("%q fits %03b, want %03b", kind, got, want)
		}
	}
}

func TestHowMuchUseIsBusy(t *testing.T) {
	mib := func(n int64) *int64 { return new(n << 20) }
	browser := gpu.Program{Name: "chrome", MemoryBytes: mib(600)}
	unmeasured := []gpu.Program{{Name: "python"}}
	for name, c := range map[string]struct {
		setting GPUBusy
		use     gpu.Use
		want    bool
	}{
		"graphics alone":           {use: gpu.Use{Percent: new(99.0), MemoryBytes: mib(4000), MemoryTotal: mib(12000), Display: true}},
		"unlisted, on a desktop":   {use: gpu.Use{MemoryBytes: mib(9000), MemoryTotal: mib(12000), Display: true}, want: true},
		"unlisted":                 {use: gpu.Use{MemoryBytes: mib(70000), MemoryTotal: mib(81920)}, want: true},
		"unlisted, beside a small": {use: gpu.Use{Programs: []gpu.Program{browser}, MemoryBytes: mib(70000), MemoryTotal: mib(81920)}, want: true},
		"unlisted, and at work":    {use: gpu.Use{Percent: new(100.0), MemoryBytes: mib(900), MemoryTotal: mib(81920)}, want: true},
		"reserved by the driver":   {GPUBusy{Memory: new(job.Bytes(0))}, gpu.Use{MemoryBytes: mib(2064), MemoryTotal: mib(32768)}, false},
		"work with no memory":      {use: gpu.Use{Percent: new(100.0), MemoryBytes: mib(4), MemoryTotal: mib(81920)}},
		"a small context":          {use: gpu.Use{Programs: []gpu.Program{browser}, Percent: new(8.0), MemoryBytes: mib(4000), MemoryTotal: mib(12000), Display: true}},
		"two of them":              {use: gpu.Use{Programs: []gpu.Program{browser, browser}}, want: true},
		"small, and at work":       {use: gpu.Use{Programs: []gpu.Program{browser}, Percent: new(90.0)}, want: true},
		"small, in exclusive mode": {use: gpu.Use{Programs: []gpu.Program{browser}, Exclusive: true}, want: true},
		"the MPS server":           {use: gpu.Use{Programs: []gpu.Program{{Name: "/usr/bin/nvidia-cuda-mps-server"}}, Exclusive: true}},
		"WSL, little in use":       {use: gpu.Use{Programs: unmeasured, MemoryBytes: mib(700)}},
		"WSL, much in use":         {use: gpu.Use{Programs: unmeasured, MemoryBytes: mib(7000)}, want: true},
		"no figure at all":         {use: gpu.Use{Programs: unmeasured}, want: true},
		"none allowed":             {GPUBusy{Memory: new(job.Bytes(0))}, gpu.Use{Programs: []gpu.Program{browser}}, true},
		"more allowed":             {GPUBusy{Memory: new(2 * job.GiB), Percent: new(100.0)}, gpu.Use{Programs: []gpu.Program{browser, browser}, Percent: new(100.0)}, false},
	} {
		m := machineWith(gpu.Device{})
		m.Settings.GPUBusy = c.setting
		if others := m.OthersIn(&gpu.Survey{Uses: []gpu.Use{c.use}}, 0); (others.Busy != 0) != c.want {
			t.Errorf("%s: got %+v", name, others)
		}
	}
}

func TestValidateNamesTheSetting(t *testing.T) {
	for name, settings := range map[string]Settings{
		"slots": {Slots: -1}, "cpus": {CPUs: math.NaN()}, "gpus": {GPUs: new(65)}, "container": {Container: "lxc"},
		"gpuVendor": {GPUVendor: "intel"}, "gpuBusy.percent": {GPUBusy: GPUBusy{Percent: new(101.0)}},
		`queue "q"`: {Queues: map[string]policy.Queue{"q": {GPUs: -1}}}, `share "s"`: {Shares: map[string]policy.Share{"s": {Weight: -1}}},
	} {
		if err := settings.Validate(); err == nil || !strings.HasPrefix(err.Error(), name) {
			t.Errorf("bad %s: got %v", name, err)
		}
	}
}
