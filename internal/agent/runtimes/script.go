package runtimes

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/batchscript"
	"github.com/stintml/stint/internal/agent/launch"
)

// sbatchScript returns the command that runs an sbatch script, executable or not, in the folder that it asked for.
func sbatchScript(replica *launch.Replica, env map[string]string, argv []string) ([]string, error) {
	text, err := os.ReadFile(argv[0])
	if err != nil {
		return nil, err
	}
	named := shebang(strings.NewReader(strings.TrimSpace(string(text))))
	// A cluster may keep its interpreters where this machine does not.
	if len(named) > 0 && replica.LookPath(env, named[0]) == "" {
		named[0] = filepath.Base(named[0])
	}
	if len(named) == 0 || named[0] == "bash" && replica.LookPath(env, "bash") == "" {
		named = []string{preferredShell(replica, env)}
	}
	if !replica.HasSlurm {
		named = withoutLogin(named)
		err = batchscript.Provide(replica, env)
	}
	if replica.ScriptDir != replica.WorkDir {
		named = slices.Concat([]string{preferredShell(replica, env), "-c", `cd -- "$0" && exec "$@"`, replica.ScriptDir}, named)
	}
	return slices.Concat(named, argv), err
}

// withoutLogin drops a shell's -l. A script has it to load the cluster's profile, and here that would reset PATH.
func withoutLogin(shell []string) []string {
	if !strings.HasSuffix(shell[0], "sh") {
		return shell
	}
	kept := shell[:1:1]
	for _, word := range shell[1:] {
		if strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") {
			word = strings.ReplaceAll(word, "l", "")
		}
		if word != "-" && word != "--login" {
			kept = append(kept, word)
		}
	}
	return kept
}
