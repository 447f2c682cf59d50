package stint

import (
	"maps"
	"os"
	"slices"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/envfile"
)

// secretFiles returns the files that no bundle may hold: those that secrets were
// read from, and each env file that sets a variable which is also passed as a secret.
func secretFiles(req *driver.Request, envFiles []string) []string {
	files := slices.Clone(req.Spec.SecretFiles)
	isSecret := func(name string) bool {
		_, ok := req.Secrets[name]
		return ok || req.Spec.Notify != nil && name == req.Spec.Notify.WebhookSecret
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
