package plan

import (
	"path/filepath"
	"strings"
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
