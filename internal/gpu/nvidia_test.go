package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/test/harness/fakegpu"
)

// withSMI gives the test a machine whose nvidia-smi reads these files, and returns its root.
func withSMI(t *testing.T, folder string, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	t.Setenv(RootVariable, root)
	t.Setenv("PATH", filepath.Join(root, "bin"))
	fakegpu.Write(t, root, folder+"/cards", "A100\nA100\nA100\nT4\n")
	for name, content := range files {
		fakegpu.Write(t, root, folder+"/"+name, content+"\n")
	}
	writeProgram(t, root, folder+"/"+SMI, fakegpu.SMI)
	return root
}

func writeProgram(t *testing.T, root, name, script string) {
	t.Helper()
	fakegpu.Write(t, root, name, "#!/bin/sh\nPATH=/usr/bin:/bin\n"+script)
	if err := os.Chmod(filepath.Join(root, name), 0o755); err != nil {
		t.Fatal(err)
	}
}

// describe returns a line for each device.
func describe(s *Survey) (lines []string) {
	for i, d := range s.Devices {
		line := strings.TrimSpace(d.Name + " " + d.Problem)
		for _, p := range s.Uses[i].Programs {
			line += fmt.Sprintf(" runs %d %s", p.PID, p.Name)
			if p.MemoryBytes != nil {
				line += fmt.Sprintf(" %dMi", *p.MemoryBytes>>20)
			}
		}
		if err := s.Uses[i].Err; err != nil {
			line += " unknown: " + err.Error()
		}
		lines = append(lines, line)
	}
	if s.Blind {
		lines = append(lines, "blind")
	}
	return append(lines, s.Warnings...)
}

func TestNVIDIA(t *testing.T) {
	const app = "2 42 900 /opt/a,b/python"
	const runs = "A100 runs 42 /opt/a,b/python 900Mi"
	const denied = "A100 unknown: nvidia-smi failed: Insufficient Permissions"
	type files = map[string]string
	for name, c := range map[string]struct {
		files files
		want  []string
	}{
		"sound":                     {files{"apps": app}, []string{"A100", "A100", runs, "T4"}},
		"one lost":                  {files{"apps": app, "lost.1": ""}, []string{"A100", Lost, runs, "T4"}},
		"one lost, exit code 15":    {files{"apps": app, "lost.1": "", "lostcode": "15"}, []string{"A100", Lost, runs, "T4"}},
		"one lost, exit code 0":     {files{"apps": app, "lost.1": "", "lostcode": "0"}, []string{"A100", Lost, runs, "T4"}},
		"older driver, one lost":    {files{"apps": app, "lost.1": "", "stops": ""}, []string{"A100", Lost, runs, "T4"}},
		"older driver, two lost":    {files{"apps": app, "lost.0": "", "lost.3": "", "stops": ""}, []string{Lost, "A100", runs, Lost}},
		"only -i answers":           {files{"apps": app, "lost.3": "", "stops": "", "allstop": ""}, []string{"A100", "A100", runs, Lost}},
		"only -i answers, two lost": {files{"apps": app, "lost.0": "", "lost.1": "", "stops": "", "allstop": ""}, []string{Lost, Lost, runs, "T4"}},
		"the last lost":             {files{"lost.3": ""}, []string{"A100", "A100", "A100", Lost}},
		"needs a reset":             {files{"pstate.0": "[GPU requires reset]"}, []string{"A100 " + NeedsReset, "A100", "A100", "T4"}},
		"errors in its fields":      {files{"uuid.0": "[Unknown Error]", "name.1": "[GPU is lost]"}, []string{"nvidia-smi gives [Unknown Error] for it", Lost, "A100", "T4"}},
		"prohibited":                {files{"compute_mode.3": "Prohibited"}, []string{"A100", "A100", "A100", "T4 its compute mode is Prohibited"}},
		"corrupted infoROM":         {files{"apps": app, "inforom": ""}, []string{"A100", "A100", runs, "T4", "infoROM is corrupted at gpu 0000:00:00.0"}},
		"one hides its programs":    {files{"apps": app, "appsfail.1": "4 Insufficient Permissions"}, []string{"A100", denied, runs, "T4"}},
		// nvmlProcessInfo_t in NVML's reference: under Windows' driver model, the memory of a process is not available.
		"WSL's programs": {files{"apps": "0 [N/A] [N/A] [Not Found]"}, []string{"A100 runs 0 [Not Found]", "A100", "A100", "T4"}},
		// The CUDA on WSL User Guide lists the query of processes as not supported, and does not say how it answers.
		"no such query, by its code": {files{"appsfail": "3 Not Supported"}, []string{"A100", "A100", "A100", "T4", "blind"}},
		"no such query, by its text": {files{"appsfail": "0 [Not Supported], [Not Supported]"}, []string{"A100", "A100", "A100", "T4", "blind"}},
		"MIG": {
			files{"instances.1": "3g.20gb\n1g.5gb", "mig.mode.current.2": "Enabled", "mig.mode.current.0": "Disabled", "memory.used.1": "[Insufficient Permissions]"},
			[]string{"A100", "A100", "A100 it is in MIG mode, and has no instance", "T4", "A100 MIG 3g.20gb", "A100 MIG 1g.5gb"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			withSMI(t, "bin", c.files)
			_, survey, err := Find(t.Context(), "", WithPrograms)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.want, describe(survey)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestALostGPUIsGivenNoIndexButItsOwn(t *testing.T) {
	files := map[string]string{"cards": strings.Repeat("A100\n", 7) + "T4", "lost.5": "", "stops": "", "allstop": ""}
	withSMI(t, "bin", files)
	_, survey, err := Find(t.Context(), "", DevicesOnly)
	if err != nil || len(survey.Devices) != 8 || !strings.Contains(survey.Devices[5].Fix, "--gpu-reset -i 5`") {
		t.Fatalf("got %+v, %v", survey, err)
	}
	files["anyid"] = ""
	withSMI(t, "bin", files)
	if _, survey, err = Find(t.Context(), "", DevicesOnly); err == nil || !strings.Contains(err.Error(), "0000:05:00.0") || !strings.Contains(Fix(err), "Xid") {
		t.Errorf("with no answer for any index: got %+v, %v", survey, err)
	}
}

// The first two are what release 535 of the real tool gives on a machine with no card.
func TestFailuresOfNVIDIAsDriverSayHowToMendThem(t *testing.T) {
	for failure, fix := range map[string]string{
		"9 NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.": "reinstall",
		"12 NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.":             "reinstall",
		"18 Failed to initialize NVML: Driver/library version mismatch":                   "restart the machine, so that",
		"4 Failed to initialize NVML: Insufficient Permissions":                           "/dev/nvidia",
		"6 No devices were found": "lspci",
	} {
		withSMI(t, "bin", map[string]string{"fails": failure})
		_, _, err := Find(t.Context(), "", DevicesOnly)
		if _, message, _ := strings.Cut(failure, " "); err == nil || err.Error() != "nvidia-smi failed: "+message || !strings.Contains(Fix(err), fix) {
			t.Errorf("%s: got %v, and the fix %q", failure, err, Fix(err))
		}
	}
}

func TestADriverThatHangsIsGivenUp(t *testing.T) {
	withSMI(t, "bin", map[string]string{"hangs": ""})
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, _, err := Find(ctx, "", WithPrograms); !errors.Is(err, ErrHangs) {
		t.Errorf("got %v", err)
	}

	// Nothing ends this call, as nothing ends a process that is stuck in the kernel.
	if _, err := abandonable(ctx, SMI, func() (struct{}, error) { return <-t.Context().Done(), nil }); !errors.Is(err, ErrHangs) {
		t.Errorf("got %v", err)
	}
}

// The CUDA on WSL User Guide, under Known Limitations, says that this folder may not be on PATH.
func TestWSLsToolIsFound(t *testing.T) {
	withSMI(t, "usr/lib/wsl/lib", nil)
	if _, survey, err := Find(t.Context(), "", DevicesOnly); err != nil || len(survey.Devices) != 4 {
		t.Errorf("got %v, %v", survey, err)
	}
}

func TestAComplaintKeepsItsGPUsPlaceWhereverItIsPrinted(t *testing.T) {
	devices := parseDevices("0, GPU-a, A100\r\n2, GPU-c, A100, rev 2\nUnable to determine the device handle for GPU 0000:3B:00.0: Insufficient Permissions\n")
	got := describe(&Survey{Devices: devices, Uses: make([]Use, len(devices))})
	if want := []string{"A100", "nvidia-smi cannot reach it: Insufficient Permissions", "A100, rev 2"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzSMI(f *testing.F) {
	f.Add("0, GPU-a, A100\nUnable to determine the device handle for GPU1: 0000:3B:00.0: Unknown Error\nGPU-a, 7, [N/A], python\n")
	f.Add("GPU 0: A100 (UUID: GPU-a)\n  MIG 1g.5gb     Device  0: (UUID: MIG-b)\nUnable to determine the device handle for gpu 0000:3B:00.0: GPU is lost")
	f.Fuzz(func(t *testing.T, output string) {
		gpus, instances := parseTree(output)
		devices := parseDevices(output)
		if max(len(gpus), len(devices)) > MaxDevices {
			t.Errorf("%d and %d devices", len(gpus), len(devices))
		}
		for _, d := range slices.Concat(gpus, instances, devices) {
			if !strings.Contains(output, d.UUID) || d.Instance && d.Parent >= len(gpus) || (d.Problem == "") != (d.Fix == "") {
				t.Errorf("got %+v", d)
			}
		}
		for _, p := range parsePrograms(output, "GPU-a") {
			if p.MemoryBytes != nil && *p.MemoryBytes < 0 {
				t.Errorf("%s holds %d bytes", p.Name, *p.MemoryBytes)
			}
		}
	})
}
