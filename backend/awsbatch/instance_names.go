package awsbatch

import (
	"slices"
	"strings"

	"github.com/stintml/stint/internal/specfile/strictyaml"
)

var instancePattern = pattern(`ml\.[a-z]+\d[a-z0-9-]*\.(medium|large|\d*xlarge)`)

// instanceNames returns the values of TrainingInstanceType in SageMaker's API.
func instanceNames() (names []string) {
	for _, group := range []struct{ families, sizes string }{
		{"c4", "xlarge 2xlarge 4xlarge 8xlarge"},
		{"c5 c5n", "xlarge 2xlarge 4xlarge 9xlarge 18xlarge"},
		{"c6i", "xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge 24xlarge 32xlarge"},
		{"c7i m7i r7i", "large xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge 24xlarge 48xlarge"},
		{"c7i-flex c8i-flex g4dn", "xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge"},
		{"c8i", "xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge 24xlarge 32xlarge 48xlarge 96xlarge"},
		{"g5 g6 g6e", "xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge 24xlarge 48xlarge"},
		{"g7 g7e", "2xlarge 4xlarge 8xlarge 12xlarge 24xlarge 48xlarge"},
		{"m4", "xlarge 2xlarge 4xlarge 10xlarge 16xlarge"},
		{"m5", "large xlarge 2xlarge 4xlarge 12xlarge 24xlarge"},
		{"m6i r6i", "large xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge 24xlarge 32xlarge"},
		{"m7i-flex m8i-flex r8i-flex", "large xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge"},
		{"m8i r8i", "large xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge 24xlarge 32xlarge 48xlarge 96xlarge"},
		{"p2", "xlarge 8xlarge 16xlarge"},
		{"p3", "2xlarge 8xlarge 16xlarge"},
		{"p3dn p4d p4de", "24xlarge"},
		{"p5", "4xlarge 48xlarge"},
		{"p5e p5en p6-b200 p6-b300 trn2", "48xlarge"},
		{"p6e-gb200", "36xlarge"},
		{"r5 r5d", "large xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge 24xlarge"},
		{"t3", "medium large xlarge 2xlarge"},
		{"trn1", "2xlarge 32xlarge"},
		{"trn1n", "32xlarge"},
	} {
		for family := range strings.FieldsSeq(group.families) {
			for size := range strings.FieldsSeq(group.sizes) {
				names = append(names, "ml."+family+"."+size)
			}
		}
	}
	return names
}

func isInstanceName(name string) bool { return slices.Contains(instanceNames(), name) }

// instanceHint lists the other sizes of a name's family, or else suggests the nearest name.
func instanceHint(name string) string {
	family := name[:strings.LastIndexByte(name, '.')+1]
	var sizes []string
	for _, known := range instanceNames() {
		if size, ok := strings.CutPrefix(known, family); ok && !strings.Contains(size, ".") {
			sizes = append(sizes, size)
		}
	}
	if len(sizes) > 0 {
		return " (its family has " + strings.Join(sizes, ", ") + ")"
	}
	return strictyaml.Hint(name, instanceNames())
}

// localDiskGB returns the size of a type's NVMe disks, which SageMaker uses in place of a volume, or 0. The sizes are EC2's.
func localDiskGB(name string) int {
	family, size, _ := strings.Cut(strings.TrimPrefix(name, "ml."), ".")
	return map[string]map[string]int{
		"g4dn":      {"xlarge": 125, "2xlarge": 225, "4xlarge": 225, "8xlarge": 900, "12xlarge": 900, "16xlarge": 900},
		"g5":        {"xlarge": 250, "2xlarge": 450, "4xlarge": 600, "8xlarge": 900, "12xlarge": 3800, "16xlarge": 1900, "24xlarge": 3800, "48xlarge": 7600},
		"g6":        {"xlarge": 250, "2xlarge": 450, "4xlarge": 600, "8xlarge": 900, "12xlarge": 3760, "16xlarge": 1880, "24xlarge": 3760, "48xlarge": 7520},
		"g6e":       {"xlarge": 250, "2xlarge": 450, "4xlarge": 600, "8xlarge": 900, "12xlarge": 3800, "16xlarge": 1900, "24xlarge": 3800, "48xlarge": 7600},
		"g7":        {"2xlarge": 440, "4xlarge": 875, "8xlarge": 930, "12xlarge": 1900, "24xlarge": 3800, "48xlarge": 7600},
		"g7e":       {"2xlarge": 1900, "4xlarge": 1900, "8xlarge": 1900, "12xlarge": 3800, "24xlarge": 7600, "48xlarge": 15200},
		"p3dn":      {"24xlarge": 1800},
		"p4d":       {"24xlarge": 8000},
		"p4de":      {"24xlarge": 8000},
		"p5":        {"4xlarge": 3800, "48xlarge": 30400},
		"p5e":       {"48xlarge": 30400},
		"p5en":      {"48xlarge": 30400},
		"p6-b200":   {"48xlarge": 30400},
		"p6-b300":   {"48xlarge": 30400},
		"p6e-gb200": {"36xlarge": 22500},
		"r5d":       {"large": 75, "xlarge": 150, "2xlarge": 300, "4xlarge": 600, "8xlarge": 1200, "12xlarge": 1800, "16xlarge": 2400, "24xlarge": 3600},
		"trn1":      {"2xlarge": 474, "32xlarge": 7600},
		"trn1n":     {"32xlarge": 7600},
		"trn2":      {"48xlarge": 7600},
	}[family][size]
}
