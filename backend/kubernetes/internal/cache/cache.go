// Package cache keeps JSON files that only save time. Errors are ignored, since a missing file is harmless.
package cache

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

const version = 1

// File returns the file for a key, or "" if dir is empty.
func File(dir, name, key string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, "cache", fmt.Sprintf("%s-v%d-%.8x.json", name, version, sha256.Sum256([]byte(key))))
}

func Read(file string, into any) bool {
	data, err := os.ReadFile(file)
	return err == nil && json.Unmarshal(data, into) == nil
}

func Write(file string, value any) {
	data, err := json.Marshal(value)
	if err != nil || file == "" || os.MkdirAll(filepath.Dir(file), 0o700) != nil {
		return
	}
	temp, err := os.CreateTemp(filepath.Dir(file), ".new-")
	if err != nil {
		return
	}
	defer os.Remove(temp.Name())
	if _, err := temp.Write(data); temp.Close() == nil && err == nil {
		_ = os.Rename(temp.Name(), file)
	}
}
