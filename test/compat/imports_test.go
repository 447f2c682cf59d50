package compat_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness/testbin"
)

const module = "github.com/stintml/stint"

// goList returns the lines that `go list` prints.
func goList(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir = testbin.Root(t)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// layers holds every folder of the module, lowest first. "." is the root package alone.
// A package may import its own folder and the layers below it.
var layers = [][]string{
	{"job", "driver"},
	{"internal/base"},
	{"internal/storage", "internal/process", "internal/gpu"},
	{"internal/protocol", "internal/specfile", "internal/notify"},
	{"internal/snapshot", "internal/lifecycle", "internal/agent"},
	{"backend/local", "backend/kubernetes", "backend/slurm", "backend/awsbatch", "backend/oci"},
	{"internal/client", "."},
	{"internal/present", "driver/drivertest"},
	{"internal/dashboard", "internal/cli", "backend/all"},
	{"cmd/stint", "cmd/stint-agent", "internal/tools", "examples"},
	{"test", "bench"},
}

// sameLayer holds the only imports between two folders of one layer.
var sameLayer = map[string]string{
	"driver":          "job",
	"internal/notify": "internal/protocol",
	".":               "internal/client",
	"internal/cli":    "internal/dashboard",
	"bench":           "test",
}

// onlyFrom holds the folders that most higher layers must not import either, and those that may.
var onlyFrom = map[string][]string{
	"internal/agent": {"cmd/stint-agent", "test", "bench"},
	"backend":        {"backend/all", "cmd/stint", "internal/tools", "examples", "test", "bench"},
}

// notInTheAgent holds what would make the agent large. It is copied into every job.
var notInTheAgent = []string{
	".", "backend", "internal/client", "internal/cli", "internal/lifecycle",
	"k8s.io", "github.com/aws/aws-sdk-go-v2/service/batch", "github.com/oracle", "modernc.org", "github.com/spf13",
}

// under reports whether a package is one of the folders or below one.
func under(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

// short names a package of this module by its path in the repository.
func short(pkg string) string {
	if pkg == module {
		return "."
	}
	return strings.TrimPrefix(pkg, module+"/")
}

// place returns the most specific folder in layers that holds a package, and its layer.
func place(pkg string) (folder string, layer int) {
	for i, folders := range layers {
		for _, candidate := range folders {
			if under(pkg, candidate) && len(candidate) > len(folder) {
				folder = candidate
				layer = i
			}
		}
	}
	return folder, layer
}

// mayImport applies the tables to two packages of this module.
func mayImport(from, to string) bool {
	fromFolder, fromLayer := place(from)
	toFolder, toLayer := place(to)
	if fromFolder == toFolder {
		return true
	}
	for folder, importers := range onlyFrom {
		if under(to, folder) && !slices.Contains(importers, fromFolder) {
			return false
		}
	}
	return toLayer < fromLayer || sameLayer[fromFolder] == toFolder
}

func TestImportsFollowTheLayers(t *testing.T) {
	for _, line := range goList(t, "-tags", "e2e", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		words := strings.Fields(line)
		from := short(words[0])
		if folder, _ := place(from); folder == "" {
			t.Errorf("%s is in no layer: add its folder to the table", from)
			continue
		}
		for _, to := range words[1:] {
			if under(to, module) && !mayImport(from, short(to)) {
				t.Errorf("%s must not import %s", from, short(to))
			}
		}
	}
}

func TestTheLayersRefuseWrongImports(t *testing.T) {
	for from, to := range map[string]string{
		"job":                              "driver",
		"driver":                           "internal/base/naming",
		"internal/storage/s3":              "internal/protocol/plan",
		"internal/agent":                   "internal/lifecycle",
		"backend/local/internal/scheduler": "internal/agent/launch",
		"backend/oci":                      "backend/awsbatch",
		".":                                "backend/local",
		"internal/dashboard":               "internal/cli",
		"internal/cli":                     "backend/all",
	} {
		if mayImport(from, to) {
			t.Errorf("%s may import %s", from, to)
		}
	}
}

func TestTheAgentImportsNothingLarge(t *testing.T) {
	for _, pkg := range goList(t, "-deps", "./cmd/stint-agent") {
		if under(short(pkg), notInTheAgent...) {
			t.Errorf("the agent depends on %s", pkg)
		}
	}
}

func TestInternalHasFewFolders(t *testing.T) {
	const most = 16
	entries, err := os.ReadDir(filepath.Join(testbin.Root(t), "internal"))
	if err != nil || len(entries) > most {
		t.Errorf("internal/ has %d entries, and the limit is %d (%v)", len(entries), most, err)
	}
}
