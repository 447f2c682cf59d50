package local

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/job"
)

// findContainer returns the first container program that works. Podman comes
// first, since it has no daemon and so its containers end with their agent.
func (d *localDriver) findContainer(ctx context.Context) (string, error) {
	programs := []string{"podman", "docker"}
	if d.settings.Container != "" {
		programs = []string{d.settings.Container}
	}
	var problems []string
	for _, program := range programs {
		err := tryContainer(ctx, program)
		if err == nil {
			return program, nil
		}
		problems = append(problems, err.Error())
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	return "", job.Errorf(job.ErrUnsupported, "running an image on %q needs Docker or Podman, but %s: install or start one, or leave the image out",
		d.target.Name, strings.Join(problems, ", and "))
}

func tryContainer(ctx context.Context, program string) error {
	path, err := exec.LookPath(program)
	if err != nil {
		return fmt.Errorf("%s is not on PATH", program)
	}
	// `version` is much quicker than `info`, and still has to reach the engine.
	if _, err := machine.Ask(ctx, time.Minute, path, "version"); err != nil {
		return fmt.Errorf("%s does not work (%w)", program, err)
	}
	return nil
}
