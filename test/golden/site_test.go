package golden

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness/testbin"
)

// secretValue is part of every secret that a case can name.
const secretValue = "hunter2"

// site is what all cases share: the programs, and the clusters that a dry run consults.
type site struct {
	bin, stint, kubeconfig string
}

func newSite(t *testing.T) *site {
	t.Helper()
	bin := t.TempDir()
	s := &site{bin: bin, stint: filepath.Join(bin, "stint"), kubeconfig: startClusters(t)}
	program, err := os.ReadFile(filepath.Join(testbin.Dir(t), "stint"))
	must(t, err)
	must(t, os.WriteFile(s.stint, program, 0o755))
	// A request names its agent by digest. Stand-ins have digests that no build changes, and that tell the architectures apart.
	for _, name := range []string{"stint-agent-linux-amd64", "stint-agent-linux-arm64", "docker"} {
		script := fmt.Sprintf("#!/bin/sh\n# This stands in for %s.\n", name)
		must(t, os.WriteFile(filepath.Join(bin, name), []byte(script), 0o755))
	}
	return s
}

// user is one case's home and project, both below root.
type user struct {
	root, project string
	environ       []string
}

var projectFiles = map[string]string{
	"project/train.py":      "print('training')\n",
	"project/settings.ini":  "[train]\nepochs = 3\n",
	"project/.stintignore":  "data/\n*.env\n",
	"project/data/rows.csv": "x,y\n1,2\n",
	"project/vars.env":      "FROM_FILE=yes\n",
	"project/secrets.env":   "WANDB_API_KEY=wandb-" + secretValue + "\n",
}

func (s *site) newUser(t *testing.T) *user {
	t.Helper()
	temp, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	u := &user{root: temp, project: filepath.Join(temp, "project")}
	for name, content := range projectFiles {
		u.write(t, name, content)
	}
	config, err := os.ReadFile("testdata/config.yaml")
	must(t, err)
	u.write(t, "home/config.yaml", string(config))

	// The files' modes and times are part of a snapshot, so neither the umask nor the clock may choose them.
	modified := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	must(t, filepath.WalkDir(u.project, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if entry.IsDir() {
			mode = 0o755
		}
		return errors.Join(os.Chmod(name, mode), os.Chtimes(name, modified, modified))
	}))

	home := filepath.Join(u.root, "home")
	u.environ = []string{
		"PATH=" + s.bin,
		"HOME=" + home,
		"STINT_HOME=" + home,
		"KUBECONFIG=" + s.kubeconfig,
		"DOCKER_HOST=unix://" + filepath.Join(home, "docker.sock"),
		"AWS_ACCESS_KEY_ID=dummy",
		"AWS_SECRET_ACCESS_KEY=aws-" + secretValue,
		"AWS_EC2_METADATA_DISABLED=true",
		"HF_TOKEN=hf-" + secretValue,
		"GIT_TOKEN=git-" + secretValue,
		"WEBHOOK=http://127.0.0.1:1/" + secretValue,
	}
	return u
}

func (u *user) write(t *testing.T, name, content string) {
	t.Helper()
	file := filepath.Join(u.root, name)
	must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(t, os.WriteFile(file, []byte(content), 0o644))
}
