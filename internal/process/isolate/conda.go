package isolate

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// VenvOverConda makes at dest a virtual environment on top of the conda environment at prefix, as
// `python -m venv --system-site-packages` would, and gives it that environment's Python scripts. pip then installs into dest.
func VenvOverConda(prefix, dest string) error {
	python, err := filepath.EvalSymlinks(filepath.Join(prefix, "bin", "python3"))
	if err != nil {
		return err
	}
	if err := os.RemoveAll(dest); err != nil {
		return err
	}
	// The interpreter's own name, such as python3.12, is also that of its library.
	for _, dir := range []string{"bin", filepath.Join("lib", filepath.Base(python), "site-packages")} {
		if err := os.MkdirAll(filepath.Join(dest, dir), 0o777); err != nil {
			return err
		}
	}
	config := fmt.Appendf(nil, "home = %s\ninclude-system-site-packages = true\n", filepath.Dir(python))
	if err := os.WriteFile(filepath.Join(dest, "pyvenv.cfg"), config, 0o666); err != nil {
		return err
	}
	programs, err := os.ReadDir(filepath.Join(prefix, "bin"))
	if err != nil {
		return err
	}
	interpreter := filepath.Join(prefix, "bin", "python")
	move := strings.NewReplacer(interpreter, filepath.Join(dest, "bin", "python"))
	for _, program := range programs {
		path := filepath.Join(prefix, "bin", program.Name())
		to := filepath.Join(dest, "bin", program.Name())
		info, statErr := os.Stat(path)
		resolved, _ := filepath.EvalSymlinks(path) // a broken link is passed over
		switch {
		case statErr != nil || !info.Mode().IsRegular():
		case resolved == python:
			err = os.Symlink(python, to)
		case info.Size() <= largestScript && isScriptFor(path, interpreter):
			err = copyScript(path, to, info, move, dest)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isScriptFor reports whether a script names an interpreter at its start. For a long path that is on the second line.
func isScriptFor(path, interpreter string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(interpreter))+64))
	return bytes.HasPrefix(start, []byte("#!")) && bytes.Contains(start, []byte(interpreter))
}
