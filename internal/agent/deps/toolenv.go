package deps

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/agent/launch"
)

// toolEnv returns the environment in which uv and pixi build.
func toolEnv(replica *launch.Replica, jobEnv map[string]string) map[string]string {
	env := maps.Clone(jobEnv)
	// These would send the tools to another environment, or conflict with the flags that they are given.
	for _, name := range []string{
		"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "UV_PROJECT", "UV_WORKING_DIR", "UV_SYSTEM_PYTHON", "UV_NO_SYNC", "UV_FROZEN", "UV_LOCKED",
		"PIXI_FROZEN", "PIXI_LOCKED", "PIXI_NO_INSTALL", "PIXI_PROJECT_MANIFEST", "PIXI_IN_SHELL", "PIXI_ENVIRONMENT_NAME", "PYTHONPATH", "PYTHONHOME",
	} {
		delete(env, name)
	}
	maps.Copy(env, map[string]string{"NO_COLOR": "1", "UV_NO_PROGRESS": "1", "PIXI_NO_PROGRESS": "true"})
	addToolDefaults(replica, env)
	chooseDownloads(replica, env)
	return env
}

// chooseDownloads tells the tools where to keep their downloads. They link files from there into an environment, and a job that wrote
// to such a file would change the user's own environments too. So from a cache of the user's they have to copy, which is slower.
func chooseDownloads(replica *launch.Replica, env map[string]string) {
	usersOwn := cmp.Or(env["UV_CACHE_DIR"], filepath.Join(cmp.Or(env["XDG_CACHE_HOME"], filepath.Join(env["HOME"], ".cache")), "uv"))
	own := downloadDir(replica, "uv")
	if own != "" && (hasDownloads(own) || !hasDownloads(usersOwn)) {
		env["UV_CACHE_DIR"] = own
	} else {
		env["UV_LINK_MODE"] = "copy"
	}
	own = downloadDir(replica, "pixi")
	if own != "" && env["PIXI_CACHE_DIR"]+env["RATTLER_CACHE_DIR"] == "" {
		env["PIXI_CACHE_DIR"] = own
	} else {
		env["PIXI_NO_HARD_LINKS"] = "true"
	}
}

// hasDownloads reports whether a cache of uv's holds any unpacked wheels.
func hasDownloads(cache string) bool {
	archives, _ := fs.Glob(os.DirFS(cache), "archive-v*") // the pattern is right
	return len(archives) > 0
}

// addToolDefaults tells uv and pixi of the target's index and certificates, unless the user has.
func addToolDefaults(replica *launch.Replica, env map[string]string) {
	setDefault := func(name, value string) {
		if env[name] == "" && value != "" {
			env[name] = value
		}
	}
	// A secret wins, since it is how the same index is given with a password. uv does not read pip's variables.
	if index := replica.Plan.Spec.PackageIndex; index != "" && replica.Secrets["UV_DEFAULT_INDEX"] == "" {
		env["UV_DEFAULT_INDEX"] = index
	}
	setDefault("UV_DEFAULT_INDEX", cmp.Or(env["UV_INDEX_URL"], env["PIP_INDEX_URL"]))
	setDefault("UV_EXTRA_INDEX_URL", env["PIP_EXTRA_INDEX_URL"])
	delete(env, "UV_INDEX_URL")

	// Sites that inspect TLS add their own authority to the system's.
	if certificates, _ := filepath.Glob("/etc/ssl/certs/ca-*"); len(certificates) > 0 {
		setDefault("PIXI_TLS_ROOT_CERTS", "system")
		if env["UV_NATIVE_TLS"]+env["UV_TLS_CA_STORE"] == "" {
			setDefault("UV_SYSTEM_CERTS", "true")
		}
	}
	// A thread for each core of a login node is often more than a user may have.
	if runtime.NumCPU() > 16 {
		setDefault("UV_CONCURRENT_INSTALLS", "16")
		setDefault("UV_CONCURRENT_BUILDS", "16")
	}
}

// addJobDefaults is addToolDefaults for the job's own calls. What those install is the job's to change.
func addJobDefaults(replica *launch.Replica, env map[string]string) {
	addToolDefaults(replica, env)
	if env["UV_CACHE_DIR"] == "" {
		chooseDownloads(replica, env)
	}
	env["UV_LINK_MODE"] = "copy"
}

// downloadDir returns a tool's folder in the cache, or "" if this user cannot write there.
func downloadDir(replica *launch.Replica, name string) string {
	dir := filepath.Join(replica.CacheDir, name)
	existing := dir
	for unix.Access(existing, unix.F_OK) != nil && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
	}
	if unix.Access(existing, unix.W_OK) != nil {
		return ""
	}
	return dir
}

// placePythons chooses where uv keeps the Pythons that it downloads for the environment in dir.
func (b *builder) placePythons(dir string) {
	const variable = "UV_PYTHON_INSTALL_DIR"
	usual := filepath.Join(cmp.Or(b.env["XDG_DATA_HOME"], filepath.Join(b.env["HOME"], ".local", "share")), "uv", "python")
	installed, _ := os.ReadDir(usual) // most nodes have none
	switch {
	case b.env[variable] != "", len(installed) > 0 && !b.ownPython:
	case b.replica.CacheBucket != nil:
		b.env[variable] = filepath.Join(dir, "python") // only this folder reaches the bucket
	default:
		b.env[variable] = cmp.Or(downloadDir(b.replica, "python"), filepath.Join(dir, "python"))
	}
}
