package gpu

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/test/harness/fakegpu"
)

func withoutTools(t *testing.T) (root string) {
	t.Helper()
	root = t.TempDir()
	t.Setenv(RootVariable, root)
	t.Setenv("PATH", filepath.Join(root, "bin"))
	return root
}

func wantSurvey(t *testing.T, vendor Vendor, want ...string) *Survey {
	t.Helper()
	_, survey, err := Find(t.Context(), vendor, WithPrograms)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, describe(survey)); diff != "" {
		t.Fatal(diff)
	}
	return survey
}

const mi210 = "AMD Instinct MI210 (gfx90a)"

func TestAMD(t *testing.T) {
	root := withoutTools(t)
	fakegpu.AMD(t, root, fakegpu.MI210, fakegpu.RX7900XTX, fakegpu.RyzenGraphics)
	fakegpu.AMDProgram(t, root, 42, "python", 0, 2048, 0)
	s := wantSurvey(t, "", mi210, "AMD Radeon RX 7900 XTX (gfx1100) runs 42 python 2048Mi", "AMD GPU (gfx1036)")
	if d, use := s.Devices[1], s.Uses[1]; d.UUID != "GPU-00000000000000a1" || *use.Percent != 10 || *use.MemoryBytes != 1<<30 || *use.MemoryTotal != 64<<30 {
		t.Errorf("got %+v, %+v", d, use)
	}
	if s.Devices[1].Integrated || !s.Devices[2].Integrated {
		t.Errorf("got %+v", s.Devices)
	}
}

// topology_sysfs_check_node_supported in ROCm's libhsakmt passes over these nodes, so they take no number.
func TestAMDsGPUsAreNumberedAsROCmDoes(t *testing.T) {
	root := withoutTools(t)
	fakegpu.AMD(t, root, slices.Repeat([]fakegpu.AMDCard{fakegpu.MI210}, 11)...)
	for _, denied := range []string{"dev/dri/renderD128", kfdNodes + "/2/properties"} {
		if err := os.Remove(filepath.Join(root, denied)); err != nil {
			t.Fatal(err)
		}
	}
	want := []string{root + "/dev/kfd", root + "/dev/dri/renderD130", root + "/dev/dri/renderD138"}
	if got := Root(root).AMDFiles(map[string]string{ROCrVariable: "0,8"}); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAnAMDGPUThatCannotBeOpenedHasAProblem(t *testing.T) {
	root := withoutTools(t)
	fakegpu.AMD(t, root, fakegpu.MI210)
	if err := os.Remove(filepath.Join(root, kfdDevice)); err != nil {
		t.Fatal(err)
	}
	wantSurvey(t, "", mi210+" you cannot open /dev/kfd: no such file or directory")
}

func TestWhoseGPUsAreTaken(t *testing.T) {
	const notLoaded = "9 NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
	fakegpu.AMD(t, withSMI(t, "bin", nil), fakegpu.MI210)
	wantSurvey(t, "", "A100", "A100", "A100", "T4")
	wantSurvey(t, AMD, mi210)

	fakegpu.AMD(t, withSMI(t, "bin", map[string]string{"fails": notLoaded}), fakegpu.MI210)
	wantSurvey(t, "", mi210)

	fakegpu.AMD(t, withSMI(t, "bin", map[string]string{"fails": notLoaded}), fakegpu.RyzenGraphics)
	if _, _, err := Find(t.Context(), "", DevicesOnly); err == nil {
		t.Error("a processor's graphics hide that NVIDIA's driver is broken")
	}
}

// agents has the labels that release 5.2.3 of rocminfo prints. GPU-XX is no UUID (RvdFilter in ROCr).
const agents = `WSL environment detected.
==========
HSA Agents
==========
*******
Agent 1
*******
  Name:                    CPU
  Uuid:                    CPU-XX
  Marketing Name:          CPU
  Device Type:             CPU
*******
Agent 2
*******
  Name:                    gfx1100
  Uuid:                    GPU-XX
  Marketing Name:          AMD Radeon RX 7900 XTX
  Device Type:             GPU
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx1100
*** Done ***
`

func TestROCmInfoStandsInForTheDriversFiles(t *testing.T) {
	root := withoutTools(t)
	t.Setenv(ROCrVariable, "")
	writeProgram(t, root, "opt/rocm/bin/rocminfo", `[ -n "${ROCR_VISIBLE_DEVICES+set}" ] || echo '`+agents+`'`)
	wantSurvey(t, "", "AMD Radeon RX 7900 XTX (gfx1100)", "blind")

	// This is what the real one gives on a machine with no card.
	writeProgram(t, root, "bin/rocminfo", `printf '\033[31mROCk module is NOT loaded, possibly no GPU devices\033[0m\n'; exit 1`)
	if _, _, err := Find(t.Context(), AMD, DevicesOnly); err == nil || err.Error() != "rocminfo failed: ROCk module is NOT loaded, possibly no GPU devices" {
		t.Errorf("got %v", err)
	}
}

func FuzzAMD(f *testing.F) {
	f.Add(agents)
	f.Add("simd_count 192\ngfx_target_version 90010\n744C,\tC8,\tAMD Radeon RX 7900 XTX\n")
	f.Fuzz(func(t *testing.T, text string) {
		found := []string{parseModel(text, 0x744c, 0xc8)}
		for name := range parseProperties(text) {
			found = append(found, name)
		}
		for _, d := range parseAgents(text).Devices {
			found = append(found, d.UUID)
		}
		for _, word := range found {
			if !strings.Contains(text, word) {
				t.Errorf("%q is not in the text", word)
			}
		}
	})
}
