package platform

import (
	"maps"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// agentStepVariables describe the step that runs the agents, and would mislead the job's command.
var agentStepVariables = []string{
	// With these, Lightning and JAX take it that srun has started a process for each GPU.
	"SLURM_NTASKS", "SLURM_NTASKS_PER_NODE",
	// With these, Open MPI takes it that srun has connected the tasks.
	"SLURM_STEP_ID", "SLURM_STEPID",
	// The command's own srun would read these as its options.
	"SLURM_DISTRIBUTION", "SLURM_MPI_TYPE", "SLURM_WHOLE",
}

// shapeSlurmEnv makes a task of the agents' step look like a batch script that was submitted from workDir.
func shapeSlurmEnv(spec *job.Spec, workDir string, env map[string]string) {
	if spec.Sbatch != nil {
		return
	}
	maps.DeleteFunc(env, func(name, _ string) bool {
		return slices.Contains(agentStepVariables, name) || strings.HasPrefix(name, "SLURM_CPU_BIND")
	})
	env["SLURM_SUBMIT_DIR"] = workDir
	// The agents' step holds the whole allocation, so another step would wait for it to end.
	env["SLURM_OVERLAP"] = "1"
}
