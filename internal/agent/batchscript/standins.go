package batchscript

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/ignore"
)

// StandIns are the programs that the agent is when it is started under their names. Each returns an exit code.
var StandIns = map[string]func(ctx context.Context, args []string) int{"srun": srun, "scontrol": scontrol, "module": module, "sbatch": submit}

// stateVariable names the folder in which the calls of srun count their steps and share out the job's resources.
const stateVariable = "STINT_SRUN_DIR"

// Provide puts the stand-ins first on the PATH of env.
func Provide(replica *launch.Replica, env map[string]string) error {
	temp, err := replica.TempDir()
	if err != nil {
		return err
	}
	dir := filepath.Join(temp, "stand-ins")
	bin := filepath.Join(dir, "bin")
	if err := os.MkdirAll(bin, 0o700); err != nil {
		return err
	}
	for name := range StandIns {
		if name == "module" && replica.LookPath(env, name) != "" {
			continue
		}
		if err := ignore.Errors(os.Symlink(replica.Agent, filepath.Join(bin, name)), os.ErrExist); err != nil {
			return err
		}
	}
	env[stateVariable] = dir
	launch.PrependPath(env, "PATH", bin)
	return nil
}

// scontrol answers the one question that scripts need it for: the names of their nodes.
func scontrol(_ context.Context, args []string) int {
	if len(args) >= 2 && args[0] == "show" && slices.Contains([]string{"hostname", "hostnames"}, args[1]) {
		fmt.Println(node)
		return 0
	}
	fmt.Fprintf(os.Stderr, "stint: `scontrol %s` needs Slurm, which this target is not: only `scontrol show hostnames` works here\n", strings.Join(args, " "))
	return 1
}

// submit keeps a script that is being tried here from reaching a real cluster.
func submit(context.Context, []string) int {
	fmt.Fprintln(os.Stderr, "stint: `sbatch` needs Slurm, which this target is not: chain jobs with --after, or use --until-done")
	return 1
}

// module lets a script go on where the cluster's modules do not exist. A shell's own function of that name comes before it.
func module(_ context.Context, args []string) int {
	fmt.Fprintf(os.Stderr, "stint: skipped `module %s`, since this machine has no modules\n", strings.Join(args, " "))
	return 0
}
