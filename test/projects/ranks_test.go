//go:build e2e

package projects

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// rankCase is a run with no framework flag. Its result depends on the data of every process, so one that trained alone would show.
type rankCase struct {
	name, nodes, command, want string
	short                      bool
}

var rankCases = []rankCase{
	{"Lightning", "1", "python train_lightning.py", "weight=1.50 processes=2", false},
	{"LightningOnTwoNodes", "2", "python train_lightning.py --nodes 2", "[worker-0] weight=2.50 processes=4", true},
	{"LightningOnEachNodeAlone", "2", "python train_lightning.py", "[worker-1] weight=1.50 processes=2", false},
	{"Fabric", "1", "python train_fabric.py --nodes 1", "weight=1.50 processes=2", false},
	{"FabricOnTwoNodes", "2", "python train_fabric.py --nodes 2", "[worker-0] weight=2.50 processes=4", false},
	{"FabricRun", "2", "fabric run train_fabric.py", "[worker-0] weight=1.50 processes=2", false},
	{"Accelerate", "2", "accelerate launch train_accelerate.py", "[worker-0] weight=1.50 processes=2", false},
	{"AccelerateAsAModule", "2", "python -m accelerate.commands.launch --cpu --num_processes 4 train_accelerate.py", "weight=2.50 processes=4", false},
	{"AccelerateWithAConfig", "2", "accelerate launch --config_file one_machine.yaml train_accelerate.py", "weight=2.50 processes=4", false},
}

func notInCI(t *testing.T) {
	if os.Getenv("CI") == "true" {
		t.Skip("not in the subset for CI")
	}
}

func (c rankCase) run(u *user, flags ...string) harness.Result {
	u.Helper()
	args := slices.Concat([]string{"--nodes", c.nodes, "--timeout", "8m"}, flags, []string{"--"}, strings.Fields(c.command))
	return u.start(args...).process.Exits(0).Prints(c.want)
}

func TestLibrariesFindTheirRanksOnSlurm(t *testing.T) {
	t.Parallel()
	for _, c := range rankCases {
		t.Run(c.name, func(t *testing.T) {
			if !c.short {
				notInCI(t)
			}
			c.run(onSlurm(t, "ranks").user, remoteFlags("--conda", prefix)...).Omits("srun")
		})
	}
}

func TestLibrariesFindTheirRanksLocally(t *testing.T) {
	notInCI(t)
	t.Parallel()
	for _, c := range rankCases {
		t.Run(c.name, func(t *testing.T) { c.run(newUser(t, "ranks", "backend: local")) })
	}
}

func TestCountsThatDoNotFitTheNodesAreExplainedLocally(t *testing.T) {
	notInCI(t)
	t.Parallel()
	u := newUser(t, "ranks", "backend: local")
	u.Try("run", "--nodes", "2", "--", "train_lightning.py", "--nodes", "3").Exits(1).Prints("Lightning has num_nodes=3, and the job has 2")
	u.Try("run", "--nodes", "2", "--", "accelerate", "launch", "--num_processes", "3", "train_accelerate.py").Exits(1).Prints("give a multiple of 2")
}

func TestAccelerateJobsHavePortsOfTheirOwnLocally(t *testing.T) {
	t.Parallel()
	severalGPUs := []string{"-e", "ACCELERATE_USE_CPU=true", "--", "accelerate", "launch", "--multi_gpu", "--num_processes", "2"}
	for name, args := range map[string][]string{
		"TwoNodes":      {"--nodes", "2", "--", "accelerate", "launch"},
		"WithFramework": append([]string{"--nodes", "2", "--framework", "pytorch"}, severalGPUs...),
		"OneNode":       severalGPUs,
	} {
		t.Run(name, func(t *testing.T) {
			if name != "TwoNodes" {
				notInCI(t)
			}
			u := newUser(t, "ranks", "backend: local", "slots: 4")
			args := slices.Concat([]string{"--timeout", "8m"}, args, []string{"train_accelerate.py"})
			ports := []string{"port=29500"}
			for _, r := range []*run{u.start(args...), u.start(args...)} {
				port := regexp.MustCompile(`port=\d+`).FindString(r.process.Exits(0).Prints("weight=1.50 processes=2").Stdout)
				if slices.Contains(ports, port) {
					t.Errorf("a job has %s, which is the default or the other job's", port)
				}
				ports = append(ports, port)
			}
		})
	}
}
