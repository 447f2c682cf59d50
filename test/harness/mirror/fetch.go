package mirror

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/stintml/stint/test/harness"
)

// Online returns a command that runs argv in this machine's own network. A test in the
// Kubernetes testbed needs that to reach the registries, since it shares the cluster's network.
func Online(argv ...string) []string {
	network := os.Getenv("STINT_TEST_ONLINE_NETWORK")
	if network == "" {
		return argv
	}
	return slices.Concat([]string{"nsenter", "--net=" + network, "env", "HTTPS_PROXY=" + os.Getenv("STINT_TEST_ONLINE_PROXY")}, argv)
}

func curl(args ...string) ([]byte, error) {
	argv := Online(append([]string{"curl", "--fail", "--silent", "--show-error", "--location", "--retry", "3"}, args...)...)
	cmd := exec.Command(argv[0], argv[1:]...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, &stderr)
	}
	return out, nil
}

// pages holds PyPI's listings. New releases change them, so they last only as long as this process.
var pages sync.Map

// fetchPage returns PyPI's listing of a project, as JSON.
func fetchPage(project string) ([]byte, error) {
	if page, ok := pages.Load(project); ok {
		return page.([]byte), nil
	}
	page, err := curl("--header", "Accept: application/vnd.pypi.simple.v1+json", "https://pypi.org/simple/"+project+"/")
	if err == nil {
		pages.Store(project, page)
	}
	return page, err
}

var downloads singleflight.Group

// fetchFile returns the path of a package's copy on this machine.
func fetchFile(address string) (string, error) {
	name := path.Base(address)
	if strings.HasPrefix(name, "repodata") {
		return "", fmt.Errorf("%s is not mirrored, since a lock file names every package", name)
	}
	file := harness.Testbed("mirror", fmt.Sprintf("%.6x-%s", sha256.Sum256([]byte(address)), name))
	_, err, _ := downloads.Do(address, func() (any, error) {
		if _, err := os.Stat(file); err == nil {
			return nil, nil
		}
		partial := filepath.Join(filepath.Dir(file), fmt.Sprint(os.Getpid(), "-", filepath.Base(file)))
		if _, err := curl("--create-dirs", "--remove-on-error", "--output", partial, address); err != nil {
			return nil, err
		}
		return nil, os.Rename(partial, file)
	})
	return file, err
}
