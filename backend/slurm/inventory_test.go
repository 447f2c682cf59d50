package slurm

import (
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func TestAdviceForAJobThatCannotFit(t *testing.T) {
	all := []partition{
		{name: "typed", nodes: []node{{gpus: 4, gpuTypes: []string{"a100"}}}},
		{name: "new", nodes: []node{{gpus: 8, gpuTypes: []string{"h100"}}}},
		{name: "untyped", nodes: []node{{gpus: 4}}},
		{name: "cpu", nodes: []node{{}}},
	}
	for _, c := range []struct{ queue, gpuType, want string }{
		{"typed", "A100", "write --gpu-type a100"},
		{"typed", "h100", "--queue new"},
		{"typed", "v100", "no type v100"},
		{"typed", "a100", "ask for less"},
		{"untyped", "v100", "leave out --gpu-type"},
		{"cpu", "", "--queue that has GPUs"},
	} {
		p, _ := partitionFor(all, c.queue)
		spec := &job.Spec{Resources: job.Resources{GPUs: 16, GPUType: c.gpuType}}
		if got := p.adviseOnFit(spec, all); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
