package launch

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// PrependPath puts dirs at the front of the list that env holds under name.
func PrependPath(env map[string]string, name string, dirs ...string) {
	if rest := env[name]; rest != "" {
		dirs = append(slices.Clone(dirs), rest)
	}
	env[name] = strings.Join(dirs, string(os.PathListSeparator))
}

// Abs resolves a path from the working directory.
func (r *Replica) Abs(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(r.WorkDir, path)
}

// LookPath returns the path of the first of the programs that the PATH of env
// holds, or "". An earlier folder wins over an earlier name.
func (r *Replica) LookPath(env map[string]string, programs ...string) string {
	for _, program := range programs {
		if strings.Contains(program, "/") && isExecutable(r.Abs(program)) {
			return r.Abs(program)
		}
	}
	for _, dir := range filepath.SplitList(env["PATH"]) {
		for _, program := range programs {
			if path := r.Abs(filepath.Join(dir, program)); !strings.Contains(program, "/") && isExecutable(path) {
				return path
			}
		}
	}
	return ""
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// WriteTemp writes a file in TempDir, as [WriteFile] does, and returns its path.
func (r *Replica) WriteTemp(name string, data []byte, mode os.FileMode) (string, error) {
	dir, err := r.TempDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	return path, WriteFile(path, data, mode)
}

// WriteFile makes the folders that lead to a file. A reader sees all of the old content or all of the new.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, mode); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// NotFound is the error for a program that the job needs and does not have.
func NotFound(format string, args ...any) error {
	return &ExitError{Code: ExitNotFound, Message: fmt.Sprintf(format, args...)}
}

// DescribeExit says how a process ended. The signal may be 0.
func DescribeExit(code int, signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return "was killed by " + name
	}
	return fmt.Sprintf("exited with code %d", code)
}

//go:embed sitecustomize.py
var siteCustomize []byte

// Python returns the name of the job's interpreter. It is a name and not a
// path, so that an entrypoint such as `uv run` can put its own in front.
func (r *Replica) Python(env map[string]string) string {
	if path := r.LookPath(env, "python3", "python"); path != "" {
		return filepath.Base(path)
	}
	return "python3"
}

// PythonHooksDir is the folder, in TempDir, that holds the hooks of [Replica.HookPython].
const PythonHooksDir = "python-hooks"

// PythonHookFile returns the name of a hook's file.
func PythonHookFile(name string) string { return "stint_" + name + ".py" }

// HookPython has every Python that starts in env run source first. The hooks run in the order of their names.
func (r *Replica) HookPython(env map[string]string, name string, source []byte) error {
	hook, err := r.WriteTemp(filepath.Join(PythonHooksDir, PythonHookFile(name)), source, 0o600)
	if err != nil {
		return err
	}
	dir := filepath.Dir(hook)
	if first, _, _ := strings.Cut(env["PYTHONPATH"], string(os.PathListSeparator)); first == dir {
		return nil // an earlier hook has put the loader there
	}
	PrependPath(env, "PYTHONPATH", dir)
	return WriteFile(filepath.Join(dir, "sitecustomize.py"), siteCustomize, 0o600)
}

// ReadJSON decodes a file into value.
func ReadJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}
