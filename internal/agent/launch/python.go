package launch

import (
	_ "embed"
	"path/filepath"
)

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

// HookPython has every Python that starts in env run source first.
func (r *Replica) HookPython(env map[string]string, name string, source []byte) error {
	if _, err := r.WriteTemp("python-hooks/stint_"+name+".py", source, 0o600); err != nil {
		return err
	}
	loader, err := r.WriteTemp("python-hooks/sitecustomize.py", siteCustomize, 0o600)
	PrependPath(env, "PYTHONPATH", filepath.Dir(loader))
	return err
}
