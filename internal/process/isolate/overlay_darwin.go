package isolate

import (
	"errors"
	"os/exec"
)

var errNoOverlays = errors.New("macOS has no overlays")

func inNewNamespaces(*exec.Cmd) (map[string]string, error) { return nil, errNoOverlays }

func mountOverlays(_, _ string, _ []string) error { return errNoOverlays }
