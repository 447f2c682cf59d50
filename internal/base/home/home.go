// Package home finds the folders in which stint keeps its files.
package home

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
)

// Paths are absolute. None need exist.
type Paths struct {
	ConfigFile string
	StateDir   string
	CacheDir   string
}

// Find returns the paths under dir, else under STINT_HOME, else in the XDG folders.
func Find(dir string) (Paths, error) {
	dir = cmp.Or(dir, os.Getenv("STINT_HOME"))
	if dir != "" {
		dir, err := filepath.Abs(dir)
		return Paths{filepath.Join(dir, "config.yaml"), dir, filepath.Join(dir, "cache")}, err
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return Paths{}, fmt.Errorf("%w: set STINT_HOME to a folder for stint's files", err)
	}
	xdg := func(variable, fallback string) string {
		// The XDG specification says to ignore a relative path.
		if dir := os.Getenv(variable); filepath.IsAbs(dir) {
			return filepath.Join(dir, "stint")
		}
		return filepath.Join(user, fallback, "stint")
	}
	return Paths{
		ConfigFile: filepath.Join(xdg("XDG_CONFIG_HOME", ".config"), "config.yaml"),
		StateDir:   xdg("XDG_STATE_HOME", ".local/state"),
		CacheDir:   xdg("XDG_CACHE_HOME", ".cache"),
	}, nil
}
