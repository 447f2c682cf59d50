// Package programs finds stint's own executables.
package programs

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"

	"github.com/stintml/stint/internal/protocol/plan"
)

// Finder looks in Dir, beside the running executable, then on PATH.
type Finder struct {
	Dir   string
	found sync.Map
}

// Stint returns the path of the stint command.
func (f *Finder) Stint() (string, error) {
	if self, isCLI := executable(); isCLI && f.Dir == "" {
		return self, nil
	}
	return f.find("stint")
}

// Agent returns the path of an agent for the platform that speaks this build's protocol.
func (f *Finder) Agent(goos, goarch string) (string, error) {
	name := "stint-agent-" + goos + "-" + goarch
	if path, ok := f.found.Load(name); ok {
		return path.(string), nil
	}
	names := []string{name}
	if goos == runtime.GOOS && goarch == runtime.GOARCH {
		names = []string{"stint-agent", name}
	}
	path, err := f.find(names...)
	if err != nil {
		return "", err
	}
	// The command and the agents beside it were installed together, and reading one costs milliseconds.
	if self, isCLI := executable(); !isCLI || filepath.Dir(self) != filepath.Dir(path) {
		if err := checkProtocol(path); err != nil {
			return "", err
		}
	}
	f.found.Store(name, path)
	return path, nil
}

func (f *Finder) find(names ...string) (string, error) {
	self, _ := executable()
	var paths []string
	for _, dir := range []string{f.Dir, filepath.Dir(self)} {
		for _, name := range names {
			if dir != "" && dir != "." {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	for _, name := range append(paths, names...) {
		if path, err := exec.LookPath(name); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("cannot find %s beside %s or on PATH: `make install` puts stint and its agents in one folder", names[0], self)
}

// executable returns the running program's path, and whether it is the stint command.
var executable = sync.OnceValues(func() (string, bool) {
	path, err := os.Executable()
	if err != nil {
		return "", false
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	info, ok := debug.ReadBuildInfo()
	return path, ok && info.Path == "github.com/stintml/stint/cmd/stint"
})

// checkProtocol looks for the agent's version text in its file, which may be for another machine.
func checkProtocol(path string) error {
	program, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if !bytes.Contains(program, []byte("stint-agent protocol "+strconv.Itoa(plan.Version))) {
		return fmt.Errorf("%s is not an agent of protocol %d: install the stint release that this program was built with", path, plan.Version)
	}
	return nil
}
