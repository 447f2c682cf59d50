package jobdir

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// EnvsDir holds the built environments:
//
//	KEY-RANDOM/            one build, which may be unfinished; in a bucket, it holds only EnvArchive
//	KEY-RANDOM.users/JOB   an empty file for each job or sweep that has made or used that build, and for its EnvNeed
//	KEY.ready              the name of the finished build
//	KEY.lock               held by the job that is building; in a bucket, a folder of leases
//	downloads.users/JOB    an empty file for each job or sweep that has used the Downloads
//	downloads.pruning      exists for the moment in which a prune takes the Downloads away
//	downloads.removed/     what it took, until that is deleted
//
// A job first adds itself to a build's users, and then checks that the build is ready. A prune first removes the ready
// file, and then checks that the build has no users. So one of them always sees the other, without a lock.
// The Downloads are guarded in the same way.
const EnvsDir = CacheDir + "/envs"

// CopiesDir holds the unpacked snapshots that ended jobs have left for later ones. The name of each begins with the digest
// of its base. A copy must be renamed before it is deleted, since a job may take it at any time.
const CopiesDir = CacheDir + "/copies"

// EnvArchive is the file that holds a build in a bucket.
const EnvArchive = "environment.tar.zst"

// Downloads are the folders in [CacheDir] that hold the installers, and the packages and Pythons that they have fetched.
// An environment may need files in them.
var Downloads = []string{"tools", "uv", "pixi", "python"}

// The files that guard the [Downloads].
const (
	DownloadsUsers   = EnvsDir + "/downloads.users"
	DownloadsPruning = EnvsDir + "/downloads.pruning"
	DownloadsRemoved = EnvsDir + "/downloads.removed"
)

// Env returns the folder of a build.
func Env(build string) string { return path.Join(EnvsDir, build) }

// EnvUsers returns the folder that names the jobs that use a build.
func EnvUsers(build string) string { return Env(build) + ".users" }

// EnvNeed sums up which environment a job asks for, as far as that is known at submit. A job that has yet to start is
// no user of any build, so a prune keeps for it the builds whose users had the same need. No job's ID looks like a need.
func EnvNeed(spec *job.Spec, code *job.Code) string {
	deps := cmp.Or(code.Deps, &job.Dependencies{})
	return fmt.Sprintf("+%.10x", sha256.Sum256(fmt.Appendf(nil, "%q %t %q %q", spec.Conda, code.Deps != nil, deps.Digest, deps.Selection)))
}

// EnvReady returns the file that names the finished build of a key.
func EnvReady(key string) string { return path.Join(EnvsDir, key+".ready") }

// EnvLock returns the file that keeps two jobs from building for one key at once.
func EnvLock(key string) string { return path.Join(EnvsDir, key+".lock") }

// NewEnvBuild returns a name for a new build of a key, which must be 20 hexadecimal digits.
func NewEnvBuild(key string) string { return key + "-" + strings.ToLower(rand.Text()[:8]) }

var envName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:(([0-9a-f]{20})-[a-z2-7]{8})(?:\.users)?|([0-9a-f]{20})\.(?:ready|lock))$`)
})

// ParseEnvName returns the key that a name in [EnvsDir] belongs to, and the build if it belongs to one.
// Both are empty for any other name.
func ParseEnvName(name string) (key, build string) {
	match := envName().FindStringSubmatch(name)
	if match == nil {
		return "", ""
	}
	return match[2] + match[3], match[1]
}

// ReadyEnv returns the finished build of a key, or "" if there is none.
func ReadyEnv(ctx context.Context, store storage.Store, key string) (string, error) {
	data, err := storage.ReadFile(ctx, store, EnvReady(key))
	if err != nil {
		return "", ignore.Missing(err)
	}
	if itsKey, build := ParseEnvName(string(data)); itsKey == key {
		return build, nil
	}
	return "", nil
}
