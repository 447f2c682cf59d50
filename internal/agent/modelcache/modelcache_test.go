package modelcache

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/agent/launch"
)

func TestOnlyAHomeThatIsLostIsLinked(t *testing.T) {
	for name, c := range map[string]struct {
		temporary bool
		cacheHome string
		existing  string
		want      []string
	}{
		"a temporary home":       {temporary: true, want: downloads},
		"a home that lasts":      {},
		"the user's own choice":  {temporary: true, cacheHome: t.TempDir()},
		"models that are there":  {temporary: true, existing: "huggingface/hub/models--a--b/refs/main", want: downloads[1:]},
		"a token beside a cache": {temporary: true, existing: "huggingface/token", want: downloads},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			replica := &launch.Replica{CacheDir: filepath.Join(t.TempDir(), "cache")}
			existing := filepath.Join(home, ".cache", c.existing)
			if c.existing != "" && launch.WriteFile(existing, nil, 0o600) != nil {
				t.Fatal("cannot write", existing)
			}
			tempDir := ""
			if c.temporary {
				tempDir = home
			}
			Keep(replica, map[string]string{"HOME": home, "XDG_CACHE_HOME": c.cacheHome}, []string{tempDir}, false)
			linked := slices.DeleteFunc(slices.Clone(downloads), func(name string) bool {
				target, _ := os.Readlink(filepath.Join(home, ".cache", name))
				return !strings.HasPrefix(target, replica.CacheDir)
			})
			if !slices.Equal(linked, c.want) {
				t.Errorf("linked %q, want %q", linked, c.want)
			}
			if place, err := filepath.EvalSymlinks(existing); c.existing != "" && (err != nil || strings.HasPrefix(place, replica.CacheDir)) {
				t.Errorf("%s is now at %q (%v)", c.existing, place, err)
			}
		})
	}
}

func TestIsMounted(t *testing.T) {
	const mounts = "overlay / overlay rw 0 0\nnfs:/h /home/me nfs rw 0 0\n/dev/sda /my\\040disk ext4 rw 0 0\n"
	for path, want := range map[string]bool{"/root/.cache": false, "/home/me": true, "/home/me/.cache": true, "/home/meg": false, "/my disk/x": true} {
		if isMounted(mounts, path) != want {
			t.Errorf("%s: want %t", path, want)
		}
	}
}

func FuzzMounts(f *testing.F) {
	f.Add("overlay / overlay rw 0 0\n")
	f.Fuzz(func(t *testing.T, mounts string) {
		if !isMounted(mounts+"\ntmpfs /home tmpfs rw 0 0\n", "/home/me") {
			t.Error("a line hid the one after it")
		}
	})
}

func TestInWorkspace(t *testing.T) {
	const workspace = "/link/jobs/a/work/main-0"
	replica := &launch.Replica{Workspace: workspace, WorkDir: workspace + "/net"}
	for _, c := range []struct{ variable, value, want string }{
		{"HF_HOME", "/scratch/hf", ""},
		{"HF_HOME", "hf", "net/hf/datasets net/hf/xet net/hf net/hf"},
		{"TORCH_HOME", "/resolved/jobs/a/work/main-0/net", "net"},
		{"TORCH_HOME", "/link/jobs/b/work/main-0/net", ""},
		{"HF_DATASETS_CACHE", "../data", "data"},
	} {
		var dirs []string
		for _, cache := range InWorkspace(replica, map[string]string{"HOME": "/home/me", c.variable: c.value}) {
			dirs = append(dirs, cache.Dir)
		}
		if got := strings.Join(dirs, " "); got != c.want {
			t.Errorf("%s=%s: got %q, want %q", c.variable, c.value, got, c.want)
		}
	}
}
