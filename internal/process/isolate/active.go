package isolate

import (
	"os"
	"path/filepath"
)

// ActiveEnvironment returns the folder of the Python environment that a user has chosen in env, or "".
// conda's base environment does not count, since conda activates it in every shell.
func ActiveEnvironment(env map[string]string) string {
	if venv := env["VIRTUAL_ENV"]; venv != "" && IsVenv(venv) {
		return venv
	}
	if prefix := FirstPython(env); prefix != "" && IsVenv(prefix) {
		return prefix
	}
	if env["CONDA_DEFAULT_ENV"] == "base" {
		return ""
	}
	return env["CONDA_PREFIX"]
}

// FirstPython returns the folder whose bin holds the first Python on the PATH of env, or "".
func FirstPython(env map[string]string) string {
	for _, dir := range filepath.SplitList(env["PATH"]) {
		for _, name := range []string{"python3", "python"} {
			if _, err := os.Stat(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
				return filepath.Dir(filepath.Clean(dir))
			}
		}
	}
	return ""
}
