package machine

import (
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/backend/local/internal/policy"
)

const listing = "0, GPU-aaaa-1111, NVIDIA A100-SXM4-80GB\r\n1, GPU-bbbb-2222, NVIDIA A10\n\n2, GPU-cccc-3333, NVIDIA GeForce RTX 4090\n"

func TestVisibleReadsTheListAsCUDADoes(t *testing.T) {
	m := Machine{Found: parseGPUs(listing)}
	for list, want := range map[string]policy.Devices{
		"0,2": 0b101, " 2 , 1": 0b110, "GPU-bbbb,0": 0b011, "": 0, "-1": 0, "0,7,1": 0b001, "1,none,2": 0b010, "GPU-": 0,
	} {
		if got := m.Visible(list); got != want {
			t.Errorf("%q allows %03b, want %03b", list, got, want)
		}
	}
}

func TestOfTypeMatchesWholeWords(t *testing.T) {
	m := Machine{Found: parseGPUs(listing)}
	for kind, want := range map[string]policy.Devices{
		"a100": 0b001, "A100-80GB": 0b001, "a100-40gb": 0, "a10": 0b010, "rtx4090": 0b100, "4090": 0b100, "nvidia": 0b111, "h100": 0, "-": 0,
	} {
		if got := m.OfType(kind); got != want {
			t.Errorf("%q fits %03b, want %03b", kind, got, want)
		}
	}
}

func TestPrograms(t *testing.T) {
	m := Machine{Found: parseGPUs(listing)}
	got := m.parsePrograms("GPU-cccc-3333, 42, /opt/a,b/python\nGPU-aaaa-1111, 7, nvidia-cuda-mps-server\nGPU-bbbb-2222, [N/A], [Not Found]\nGPU-gone, 1, x\n")
	if diff := cmp.Diff([]Program{{GPU: 2, PID: 42, Name: "/opt/a,b/python"}, {GPU: 1, Name: "[Not Found]"}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestValidateNamesTheSetting(t *testing.T) {
	for name, settings := range map[string]Settings{
		"slots": {Slots: -1}, "cpus": {CPUs: math.NaN()}, "gpus": {GPUs: new(65)}, "container": {Container: "lxc"},
		`queue "q"`: {Queues: map[string]policy.Queue{"q": {GPUs: -1}}}, `share "s"`: {Shares: map[string]policy.Share{"s": {Weight: -1}}},
	} {
		if err := settings.Validate(); err == nil || !strings.HasPrefix(err.Error(), name) {
			t.Errorf("bad %s: got %v", name, err)
		}
	}
}

func FuzzNvidiaSMI(f *testing.F) {
	f.Add(listing, "GPU-aaaa-1111, 1, python\n", "0,GPU-bb")
	f.Fuzz(func(t *testing.T, gpus, programs, text string) {
		m := Machine{Found: parseGPUs(gpus)}
		named := Busy(m.parsePrograms(programs)) | m.Visible(text) | m.OfType(text)
		if extra := named &^ policy.FirstDevices(len(m.Found)); extra != 0 {
			t.Errorf("GPUs %b are not among the %d that were listed", extra, len(m.Found))
		}
	})
}
