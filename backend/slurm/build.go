package slurm

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// The values of the setting buildDeps.
const (
	onLoginNode   = "login"
	onComputeNode = "compute"
)

// buildsAhead reports whether the job has an environment that the login node can build for the compute nodes.
func (s *submission) buildsAhead(loginArch string) bool {
	hasCondaFile := slices.Contains([]string{".yml", ".yaml"}, path.Ext(s.spec.Conda))
	hasImage := slices.ContainsFunc(s.spec.ResolvedRoles(), func(role job.Role) bool { return role.Image != "" })
	switch {
	case s.settings.BuildDeps == onComputeNode, cmp.Or(s.settings.Arch, loginArch) != loginArch:
		return false
	case hasImage && s.settings.Container == pyxis:
		return false // Pyxis starts an image only in a job step
	}
	return s.req.Code.Deps != nil || hasCondaFile
}

// buildAhead builds the job's environment on the login node. Compute nodes often have no network, and hold GPUs while they wait.
func (s *submission) buildAhead(ctx context.Context) error {
	login, err := s.store.Login(ctx)
	if err != nil || !s.buildsAhead(login.Arch) {
		return err
	}
	progress, stdout := io.Pipe()
	shown := make(chan struct{})
	go func() {
		defer close(shown)
		for lines := bufio.NewScanner(progress); lines.Scan(); {
			s.showProgress(lines.Text())
		}
		_, _ = io.Copy(io.Discard, progress) // what follows a line that is too long to show
	}()
	var stderr remote.Tail
	argv := []string{path.Join(s.root, s.agent.Name), "prepare", "--plan", path.Join(s.root, lifecycle.PlanFile(s.spec.ID))}
	code, err := login.Run(ctx, remote.Command{Argv: argv, Stdout: stdout, Stderr: &stderr})
	stdout.Close()
	<-shown
	if err != nil || code == 0 {
		return err
	}
	words := strings.TrimPrefix(stderr.String(), "stint-agent: ")
	if words == "" || strings.Contains(words, "no network") {
		words = cmp.Or(words, "the build of the environment was killed") + ". To build on a compute node, set the target's buildDeps to compute"
	}
	return job.Errorf(job.ErrInvalid, "on the login node: %s", words)
}

func (s *submission) showProgress(line string) {
	if own, isOwn := strings.CutPrefix(line, "stint: "); isOwn {
		s.target.Notify(own + " (on the login node)")
	} else if strings.TrimSpace(line) != "" {
		s.target.Notify("  " + line)
	}
}
