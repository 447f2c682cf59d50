package watch

import (
	"slices"
	"strings"
	"testing"
)

const gpuModels = "0, GPU-aaa, 550.54.15, NVIDIA A100-SXM4-80GB\n1, GPU-bbb, 550.54.15, Tesla T4\n2, GPU-ccc, [N/A], [Unknown Error]\nNo devices were found\n"

func TestParseGPUModels(t *testing.T) {
	for _, c := range []struct{ held, want []string }{
		{nil, []string{"NVIDIA A100-SXM4-80GB", "Tesla T4"}},
		{[]string{"1"}, []string{"Tesla T4"}},
		{[]string{"GPU-a"}, []string{"NVIDIA A100-SXM4-80GB"}},
		{[]string{"MIG-1", "2"}, nil},
	} {
		if models, driver := ParseGPUModels(gpuModels, c.held); !slices.Equal(models, c.want) || driver != "550.54.15" {
			t.Errorf("holding %q: %q with driver %q", c.held, models, driver)
		}
	}
}

func TestParseCUDA(t *testing.T) {
	for output, want := range map[string]string{
		"| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: 12.4  |": "12.4",
		"| NVIDIA-SMI 610.43.02    KMD Version: 610.43.02   CUDA UMD Version: 13.3  |": "13.3",
		"| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: N/A   |": "",
	} {
		if got := ParseCUDA(output); got != want {
			t.Errorf("%s: got %q", output, got)
		}
	}
}

func FuzzGPUModels(f *testing.F) {
	f.Add(gpuModels + "CUDA Version: 12.4")
	f.Fuzz(func(t *testing.T, output string) {
		models, driver := ParseGPUModels(output, nil)
		for _, text := range append(models, driver, ParseCUDA(output)) {
			if !strings.Contains(output, text) {
				t.Errorf("%q is not in the output", text)
			}
		}
	})
}
