package jobdir

import (
	"path"
	"slices"
	"testing"
)

func FuzzParseEnvName(f *testing.F) {
	const key = "0123456789abcdef0123"
	for _, name := range []string{NewEnvBuild(key), key + "-abcdefgh.users", key + ".ready", key + ".lock", key + "-../../..", "my-env"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		key, build := ParseEnvName(name)
		own := []string{EnvReady(key), EnvLock(key)}
		if build != "" {
			own = []string{Env(build), EnvUsers(build)}
		}
		if key+build != "" && (path.Base(name) != name || !slices.Contains(own, EnvsDir+"/"+name)) {
			t.Errorf("%q has the key %q and the build %q", name, key, build)
		}
	})
}
