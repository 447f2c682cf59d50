package present

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// notablePackages are those whose versions most often explain a difference between two runs, in the order in which they are shown.
var notablePackages = []string{
	"torch", "jax", "tensorflow", "keras", "transformers", "lightning", "pytorch-lightning", "deepspeed", "accelerate", "vllm",
	"diffusers", "peft", "trl", "flash-attn", "triton", "datasets", "xgboost", "lightgbm", "scikit-learn", "numpy", "scipy", "pandas",
}

// Packages names the notable packages with their versions, or all if they are few, and says how many it left out.
func Packages(packages map[string]string) (summary string, more int) {
	const most = 6
	names := slices.DeleteFunc(slices.Clone(notablePackages), func(name string) bool { return packages[name] == "" })
	if len(packages) <= most {
		others := slices.DeleteFunc(slices.Sorted(maps.Keys(packages)), func(name string) bool { return slices.Contains(names, name) })
		names = append(names, others...)
	}
	var shown []string
	for _, name := range names[:min(len(names), most)] {
		shown = append(shown, name+" "+packages[name])
	}
	return strings.Join(shown, ", "), len(packages) - len(shown)
}

// GPUs describes a replica's GPUs and their driver, as in "2 x Tesla T4, driver 550.54.15 (CUDA up to 12.4)".
func GPUs(env *job.Environment) string {
	counts := map[string]int{}
	for _, model := range env.GPUs {
		counts[model]++
	}
	var parts []string
	for _, model := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d x %s", counts[model], model))
	}
	if env.Driver != "" {
		parts = append(parts, "driver "+env.Driver)
	}
	text := strings.Join(parts, ", ")
	if env.CUDA != "" {
		text += " (CUDA up to " + env.CUDA + ")"
	}
	return text
}
