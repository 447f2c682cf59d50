package plan

import (
	"path/filepath"
	"strings"
)

// The variables by which a pod's template tells its agent who it is.
const (
	// A pod's rank is EnvPodFirstRank plus EnvPodIndex. Both default to 0.
	EnvPodFirstRank = "STINT_POD_FIRST_RANK"
	EnvPodIndex     = "STINT_POD_INDEX"
	// EnvPodTrialSize is set in a sweep, where each run of this many indexes is one trial.
	EnvPodTrialSize = "STINT_POD_TRIAL_SIZE"
	EnvPodIP        = "STINT_POD_IP"
	EnvPodNode      = "STINT_POD_NODE"
)

// FirstIndex stands, in a pod's [Site.Leader], for the index of its rank 0.
const FirstIndex = "{{first_index}}"

// NextTrial is the scheduler's answer, in JSON, to an agent that has ended a trial and asked for
// another by writing one byte. Closing the connection tells the agent to exit.
type NextTrial struct {
	Trial   int `json:"trial"`
	Attempt int `json:"attempt"`
}

// How a replica record reports the job's TensorBoard.
const (
	// TensorBoardPort is its key in the replica's ports, while it answers.
	TensorBoardPort = "tensorboard"
	// TensorBoardDown starts the warning that it could not start, or has ended.
	TensorBoardDown = "TensorBoard is not running: "
)

// IsPython reports whether a program is a Python interpreter.
func IsPython(program string) bool {
	return strings.TrimRight(filepath.Base(program), "0123456789.") == "python"
}

// IsLauncher reports whether a word of a command names a program or module that
// starts a script's processes by itself.
func IsLauncher(word string) bool {
	switch filepath.Base(word) {
	case "torchrun", "hyperpodrun", "torch.distributed.run", "torch.distributed.launch",
		"accelerate", "accelerate.commands.launch", "deepspeed", "deepspeed.launcher.runner",
		"mpirun", "mpiexec", "mpiexec.hydra", "horovodrun", "spark-submit":
		return true
	}
	return false
}
