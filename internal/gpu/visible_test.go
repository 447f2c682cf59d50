package gpu

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/base/envvars"
)

var (
	whole = []Device{{UUID: "GPU-aaaa"}, {UUID: "GPU-bbbb"}, {UUID: "GPU-cccc"}}
	split = []Device{{UUID: "GPU-aaaa"}, {UUID: "GPU-bbbb", Split: true}, {UUID: "MIG-x", Instance: true, Parent: 1}, {UUID: "MIG-y", Instance: true, Parent: 1}}
)

// The rules for AMD are those of RvdFilter in ROCr's amd_filter_device.h, of Device::init in HIP's rocdevice.cpp,
// and of _parse_visible_devices in PyTorch.
func TestVisible(t *testing.T) {
	for _, c := range []struct {
		vendor  Vendor
		devices []Device
		env     string
		want    []int
	}{
		{NVIDIA, whole, "ROCR=0", []int{0, 1, 2}},
		{NVIDIA, whole, "CUDA=2,GPU-bb", []int{2, 1}},
		{NVIDIA, whole, "CUDA=", nil},
		{NVIDIA, whole, "CUDA=-1", nil},
		{NVIDIA, whole, "CUDA=GPU-", nil},
		{NVIDIA, whole, "CUDA=0,7,1", []int{0}},
		{NVIDIA, split, "CUDA=MIG-y", []int{3}},
		{NVIDIA, split, "CUDA=1,2", []int{1, 2, 3}},
		{AMD, whole, "ROCR=2,GPU-aa", []int{2, 0}},
		{AMD, whole, "ROCR=1,2 CUDA=1", []int{2}},
		{AMD, whole, "ROCR=1,2 CUDA=0 HIP=1", []int{2}},
		{AMD, whole, "ROCR=2 CUDA=2", nil},
		{AMD, whole, "ROCR=", nil},
	} {
		env := envvars.Parse(strings.Fields(strings.ReplaceAll(c.env, "=", "_VISIBLE_DEVICES=")))
		if got := Visible(c.vendor, c.devices, env); !slices.Equal(got, c.want) {
			t.Errorf("%s with %s: got %v, want %v", c.vendor, c.env, got, c.want)
		}
	}
}

func TestGiveReplacesWhatSlurmOrAShellHasSet(t *testing.T) {
	env := map[string]string{CUDAVariable: "1,2", ROCrVariable: "1,2", HIPVariable: "0", openCLVariable: "1,2"}
	Give(AMD, []string{"1", "2"}, env)
	if diff := cmp.Diff(map[string]string{ROCrVariable: "1,2", CUDAVariable: "0,1"}, env); diff != "" {
		t.Error(diff)
	}
	Give(AMD, nil, env)
	if diff := cmp.Diff(map[string]string{ROCrVariable: "", HIPVariable: "", CUDAVariable: ""}, env); diff != "" {
		t.Error(diff)
	}
}

func TestNamesAreUUIDsWhereCUDAMayCountDifferently(t *testing.T) {
	lost := []Device{whole[0], broken(0, Lost), whole[2]}
	got := [][]string{Names(whole, []int{0, 2}), Names(nil, []int{1}), Names(lost, []int{0}), Names(lost, []int{0, 2}), Names(split, []int{0}), Names(split, []int{3})}
	if diff := cmp.Diff([][]string{{"0", "2"}, {"1"}, {"0"}, {"GPU-aaaa", "GPU-cccc"}, {"GPU-aaaa"}, {"MIG-y"}}, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzVisible(f *testing.F) {
	f.Add("1,GPU-aa", "MIG-x,0")
	f.Fuzz(func(t *testing.T, first, second string) {
		allowed := Visible(AMD, split, map[string]string{ROCrVariable: first})
		for _, index := range Visible(AMD, split, map[string]string{ROCrVariable: first, HIPVariable: second}) {
			if !slices.Contains(allowed, index) {
				t.Errorf("%d is not among %v", index, allowed)
			}
		}
	})
}
