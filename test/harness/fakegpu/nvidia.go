// Package fakegpu stands in for NVIDIA's tool and for the files of AMD's driver.
package fakegpu

import (
	_ "embed"
	"os"
	"path/filepath"
	"testing"
)

// SMI is a shell script that plays nvidia-smi. Its head lists the files beside it that describe the machine.
//
//go:embed nvidia-smi.sh
var SMI string

// Write makes a file and its folders. A reader sees the old content or the new.
func Write(tb testing.TB, root, name, content string) {
	tb.Helper()
	path := filepath.Join(root, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		tb.Fatal(err)
	}
	if err := os.WriteFile(path+".new", []byte(content), 0o644); err != nil {
		tb.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		tb.Fatal(err)
	}
}
