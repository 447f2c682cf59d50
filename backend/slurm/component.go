package slurm

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/job"
)

// component is some nodes of a job that are alike. With more than one, the job is what Slurm calls heterogeneous.
type component struct {
	nodes int
	size  job.Resources
	// image is set under Pyxis, which is part of srun and starts the agent inside it. Apptainer is left to the agent.
	image string
}

// componentsOf keeps the roles' order, in which Slurm numbers the tasks as stint does the ranks.
func componentsOf(spec *job.Spec, container string) []component {
	var all []component
	for _, role := range spec.ResolvedRoles() {
		next := component{nodes: role.Count, size: *role.Resources}
		if container == pyxis {
			next.image = role.Image
		}
		if last := len(all) - 1; last >= 0 && all[last].size == next.size && all[last].image == next.image {
			all[last].nodes += next.nodes
		} else {
			all = append(all, next)
		}
	}
	return all
}

// componentOfRank returns the number of the component that holds a replica.
func componentOfRank(all []component, rank int) int {
	return slices.IndexFunc(all, func(c component) bool {
		rank -= c.nodes
		return rank < 0
	})
}

func (c component) cpusOption() string {
	return fmt.Sprintf("--cpus-per-task=%d", int(math.Ceil(c.size.CPUs)))
}

// sbatchOptions takes the generic resources that the job asks for beside GPUs.
func (c component) sbatchOptions(gres []string) []string {
	options := []string{"--nodes=" + strconv.Itoa(c.nodes), "--ntasks-per-node=1"}
	if c.size.CPUs > 0 {
		options = append(options, c.cpusOption())
	}
	mebibytes := func(b job.Bytes) job.Bytes { return (b + job.MiB - 1) / job.MiB }
	if c.size.Memory > 0 {
		options = append(options, fmt.Sprintf("--mem=%dM", mebibytes(c.size.Memory)))
	}
	if c.size.Disk > 0 {
		options = append(options, fmt.Sprintf("--tmp=%dM", mebibytes(c.size.Disk)))
	}
	if c.size.GPUs > 0 && c.size.GPUType != "" {
		gres = append([]string{fmt.Sprintf("gpu:%s:%d", c.size.GPUType, c.size.GPUs)}, gres...)
	} else if c.size.GPUs > 0 {
		gres = append([]string{fmt.Sprintf("gpu:%d", c.size.GPUs)}, gres...)
	}
	if len(gres) > 0 {
		options = append(options, "--gres="+strings.Join(gres, ","))
	}
	return options
}

func (c component) srunOptions() []string {
	// The agents stop each other, gently, when one fails.
	options := []string{"--ntasks=" + strconv.Itoa(c.nodes), "--export=ALL", "--mpi=none", "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0"}
	// The step may use all of the job's memory and reserves none. Where memory comes with each CPU, the command's own srun would find none left.
	options = append(options, "--mem=0")
	if c.size.CPUs > 0 {
		options = append(options, c.cpusOption()) // srun does not inherit it
	} else {
		options = append(options, "--whole")
	}
	if c.image != "" {
		options = append(options, "--container-image="+enrootReference(c.image), `--container-mounts="$2"`)
	}
	return options
}

// enrootReference turns REGISTRY/IMAGE into REGISTRY#IMAGE.
func enrootReference(image string) string {
	first, rest, nested := strings.Cut(image, "/")
	isHost := strings.ContainsAny(first, ".:") || first == "localhost"
	isPathOrURL := strings.HasPrefix(first, ".") || strings.HasSuffix(first, ":")
	if nested && isHost && !isPathOrURL && !strings.Contains(image, "#") {
		return first + "#" + rest
	}
	return image
}
