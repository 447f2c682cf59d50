// Package testbin gives tests the built stint programs. It is the part of the harness that imports nothing
// of stint's, so that the unit tests of any package can use it.
package testbin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// Dir returns the folder that holds stint and stint-agent: STINT_TEST_BIN, or
// else one in the user's cache that they are built into.
func Dir(tb testing.TB) string {
	tb.Helper()
	dir, err := built()
	if err != nil {
		tb.Fatal(err)
	}
	return dir
}

// Build is [Dir] for a TestMain.
func Build() (string, error) { return built() }

// Root returns the top folder of the source tree.
func Root(tb testing.TB) string {
	tb.Helper()
	dir, err := root()
	if err != nil {
		tb.Fatal(err)
	}
	return dir
}

var root = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("there is no go.mod above the test's folder")
})

var built = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("STINT_TEST_BIN"); dir != "" {
		return dir, nil
	}
	source, err := root()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "stint-test", fmt.Sprintf("%.8x", sha256.Sum256([]byte(source))))
	build := exec.CommandContext(context.Background(), "go", "build", "-ldflags=-s -w", "-o", dir+string(filepath.Separator), "./cmd/...")
	build.Dir = source
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building stint: %w\n%s", err, out)
	}
	return dir, nil
})
