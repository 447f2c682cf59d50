package stint

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/specfile/envfile"
)

// excludeJobFile keeps a job file out of every later bundle.
func (s *shared) excludeJobFile(path string) {
	// The program may change its folder before it submits.
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.secretJobFiles, path) {
		s.secretJobFiles = append(s.secretJobFiles, path)
	}
}

// secretFiles returns the files that no bundle may hold: those that secrets were
// read from, and each env file that sets a variable which is also passed as a secret.
func (s *shared) secretFiles(req *driver.Request, envFiles []string) []string {
	s.mu.Lock()
	files := slices.Concat(req.Spec.SecretFiles, s.secretJobFiles)
	s.mu.Unlock()
	isSecret := func(name string) bool {
		_, passed := req.Secrets[name]
		isWebhook := req.Spec.Notify != nil && name == req.Spec.Notify.WebhookSecret
		return passed || isWebhook
	}
	for _, file := range envFiles {
		// A pipe cannot be read again, and is in no bundle.
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if values, err := envfile.Load(file); err != nil || slices.ContainsFunc(slices.Collect(maps.Keys(values)), isSecret) {
			files = append(files, file)
		}
	}
	return files
}
