package local

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// largestCopy is how much a replica copies if it cannot have an overlay. A snapshot has the same limits.
var largestCopy = isolate.Budget{Bytes: 1 << 30, Files: 200_000}

// protectLinkedFolders decides which of the job's ignored folders are too large to copy, and so
// get an overlay. It refuses the job if there is no way to keep it from changing the originals.
func (s *submission) protectLinkedFolders(ctx context.Context) (err error) {
	s.plan.Large, err = s.exceeding(ctx, isolate.QuickCopy)
	if err != nil || len(s.plan.Large) == 0 {
		return err
	}
	var overlayErr error
	needsOverlay := slices.ContainsFunc(s.req.Spec.ResolvedRoles(), func(r job.Role) bool { return r.Image == "" })
	if needsOverlay {
		overlayErr = s.tryOverlays(ctx)
		if overlayErr == nil {
			return nil
		}
	}
	s.plan.Large, err = s.exceeding(ctx, largestCopy)
	if err != nil || len(s.plan.Large) == 0 || !needsOverlay {
		return err
	}
	return job.Errorf(job.ErrInvalid,
		"%s is too large to copy for the job, and cannot be protected from it here (%v): pass --input %[1]s to let the job use, and perhaps change, the original",
		s.plan.Large[0], overlayErr)
}

// exceeding returns the folders that need an overlay because their ignored content is over the budget.
func (s *submission) exceeding(ctx context.Context, budget isolate.Budget) (large []string, err error) {
	left := map[string]*isolate.Budget{}
	for _, name := range s.req.Code.Linked {
		top, _, _ := strings.Cut(name, "/")
		if slices.Contains(large, top) || isolate.IsVenv(s.req.Links[name]) {
			continue
		}
		if left[top] == nil {
			left[top] = new(budget)
		}
		enough, err := left[top].Spend(ctx, s.req.Links[name])
		if err != nil {
			return nil, err
		}
		if !enough {
			large = append(large, top)
		}
	}
	return s.withLinkedFolders(ctx, large)
}

// withLinkedFolders adds the ignored symbolic links in those folders that lead to other folders.
// A link that is in the snapshot or is an input needs no protection, since the user handed it to the job.
func (s *submission) withLinkedFolders(ctx context.Context, tops []string) ([]string, error) {
	all := slices.Clone(tops)
	for _, top := range tops {
		names, err := isolate.LinkedFolders(ctx, filepath.Join(s.req.Code.Folder, top))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			name = filepath.Join(top, name)
			ignored := slices.ContainsFunc(s.req.Code.Linked, func(linked string) bool { return strings.HasPrefix(name+"/", linked+"/") })
			if ignored {
				all = append(all, name)
			}
		}
	}
	return all, nil
}

// tryOverlays mounts the overlays as the agent will, since only trying shows whether the kernel allows them.
func (s *submission) tryOverlays(ctx context.Context) error {
	agent, err := s.target.Programs.Agent(runtime.GOOS, runtime.GOARCH)
	if err != nil {
		return err
	}
	// The state folder may not exist yet, and a dry run must not make it.
	disk, _ := machine.DiskOf(s.folder.Path()) // on an error the next step fails too
	dir, err := os.MkdirTemp(disk.Dir, ".stint-overlay-")
	if err != nil {
		return err
	}
	defer func() {
		_ = storage.NewDir(disk.Dir).Remove(context.WithoutCancel(ctx), filepath.Base(dir)) // it holds only empty folders
	}()
	nsenter, _ := exec.LookPath("nsenter") // Mount says so if it is missing
	overlays := isolate.Overlays{Source: s.req.Code.Folder, WorkDir: dir, Names: s.plan.Large, Scratch: dir, Agent: agent, Nsenter: nsenter}
	view, err := overlays.Mount(ctx)
	if err != nil {
		return err
	}
	defer view.Close()
	if out, err := exec.CommandContext(ctx, nsenter, append(view.Enter[1:], agent, "version")...).CombinedOutput(); err != nil {
		return errors.Join(errors.New(strings.TrimSpace(string(out))), err)
	}
	return nil
}
