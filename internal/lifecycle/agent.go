package lifecycle

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/storage"
)

const agentsDir = "agents"

// Agent is a build of stint-agent that reaches its nodes through the bucket.
type Agent struct {
	// Name is its place in the tree. That goes by its content, so it is uploaded once and a queued job keeps its own.
	Name string
	file string
}

// FindAgent returns the installed agent for Linux nodes of an architecture.
func FindAgent(programs driver.Programs, goarch string) (Agent, error) {
	file, err := programs.Agent("linux", goarch)
	if err != nil {
		return Agent{}, err
	}
	hash := sha256.New()
	err = copyFile(hash, file)
	return Agent{Name: fmt.Sprintf("%s/%x/stint-agent", agentsDir, hash.Sum(nil)[:16]), file: file}, err
}

func (a Agent) upload(ctx context.Context, store storage.Store) error {
	return putOnce(ctx, store, a.Name, func(_ context.Context, w io.Writer) error { return copyFile(w, a.file) })
}

func isAgent(name string) bool {
	digest := path.Base(path.Dir(name))
	return name == path.Join(agentsDir, digest, "stint-agent") && len(digest) == 32 && strings.Trim(digest, "0123456789abcdef") == ""
}

func copyFile(w io.Writer, name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}
