package stint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/isolate"
	"github.com/stintml/stint/internal/snapshot"
	"github.com/stintml/stint/job"
)

// addCode snapshots the spec's folder and takes in its local inputs.
func (s *shared) addCode(ctx context.Context, req *driver.Request, capabilities driver.Capabilities) error {
	spec := &req.Spec
	if spec.Native != nil {
		return nil
	}
	// A further run of an OCI job has that job's code.
	if spec.OCI != nil && spec.OCI.Job != "" && spec.Workdir == "" && !capabilities.Has(driver.SameMachine) {
		return nil
	}
	folder, err := existingFolder(cmp.Or(spec.Workdir, "."))
	if err != nil {
		return err
	}
	sameMachine := capabilities.Has(driver.SameMachine)
	if sameMachine {
		anchorLocalPaths(spec)
	}
	if err := s.addInputs(ctx, req, folder, sameMachine); err != nil {
		return err
	}
	if spec.NoWorkdir || spec.Git != nil {
		return nil
	}
	spec.Workdir, req.Code.Folder = folder, folder
	if spec.InPlace {
		return nil
	}
	options := s.scanOptions("snapshot")
	for _, in := range spec.Inputs {
		options.Exclude = append(options.Exclude, in.Dest)
		if info, err := os.Stat(in.Source); in.Scheme() == "" && err == nil && info.IsDir() && !within(folder, in.Source) {
			options.Exclude = append(options.Exclude, in.Source)
		}
	}
	// A copy of a virtual environment would still install into the original, even if no rule ignores it.
	var venvs []string
	for _, name := range []string{".env", ".venv", "venv"} {
		if sameMachine && isolate.IsVenv(filepath.Join(folder, name)) {
			venvs = append(venvs, name)
		}
	}
	options.Exclude = append(options.Exclude, venvs...)
	code, err := snapshot.Scan(ctx, folder, options)
	if err != nil {
		return err
	}
	for _, warning := range code.Warnings {
		s.options.Notify(warning)
	}
	req.Code.Digest, req.Code.Commit, req.Code.Dirty = code.Digest, code.Commit, code.Dirty
	req.Bundles = append(req.Bundles, driver.Bundle{Digest: code.Digest, Size: code.Size, Pack: code.Pack})
	if sameMachine {
		s.linkIgnored(req, slices.Sorted(slices.Values(append(venvs, code.Linkable...))))
	}
	return nil
}

func (s *shared) scanOptions(task string) snapshot.Options {
	return snapshot.Options{
		CacheDir: filepath.Join(s.paths.CacheDir, "snapshots"),
		Exclude:  []string{s.paths.StateDir, s.paths.CacheDir},
		Progress: s.progress(task),
	}
}

func existingFolder(dir string) (string, error) {
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", job.Errorf(job.ErrInvalid, "the working directory %s does not exist", dir)
	case err != nil:
		return "", err
	case !info.IsDir():
		return "", job.Errorf(job.ErrInvalid, "the working directory %s is a file: name its folder", dir)
	}
	return filepath.Abs(dir)
}

// anchorLocalPaths makes absolute the paths that the user wrote from the current folder, which the job will not be in.
func anchorLocalPaths(spec *job.Spec) {
	if spec.Output != "" && !strings.Contains(spec.Output, "://") {
		if abs, err := filepath.Abs(spec.Output); err == nil {
			spec.Output = abs
		}
	}
	if spec.Git != nil {
		if abs, err := existingFolder(spec.Git.URL); err == nil {
			spec.Git.URL = abs
		}
	}
}

// addInputs links the local inputs, or bundles them for another machine.
func (s *shared) addInputs(ctx context.Context, req *driver.Request, folder string, link bool) error {
	for i, in := range req.Spec.Inputs {
		in.Dest = in.Destination()
		if in.Scheme() == "" {
			source, err := findInput(in.Source, folder)
			if err != nil {
				return err
			}
			if in.Source = source; link {
				req.Links = with(req.Links, in.Dest, source)
			} else {
				data, err := snapshot.ScanInput(ctx, source, s.scanOptions("input "+in.Dest))
				if err != nil {
					return err
				}
				req.Code.Inputs = with(req.Code.Inputs, in.Dest, data.Digest)
				req.Bundles = append(req.Bundles, driver.Bundle{Digest: data.Digest, Size: data.Size, Pack: data.Pack})
			}
		}
		req.Spec.Inputs[i] = in
	}
	return nil
}

// findInput looks in the current folder, as a shell's completion does, and then in the job's.
func findInput(source, folder string) (string, error) {
	if rest, ok := strings.CutPrefix(source, "~/"); ok {
		if user, err := os.UserHomeDir(); err == nil {
			source = filepath.Join(user, rest)
		}
	}
	candidates := []string{source}
	if !filepath.IsAbs(source) {
		candidates = append(candidates, filepath.Join(folder, source))
	}
	for _, path := range candidates {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			abs, absErr := filepath.Abs(path)
			return abs, cmp.Or(err, absErr)
		}
	}
	return "", job.Errorf(job.ErrInvalid, "input %s does not exist here; for a path on the target, write remote:/path", source)
}

// linkIgnored links in the ignored folders that an ordinary project cannot run without.
func (s *shared) linkIgnored(req *driver.Request, names []string) {
	var linked []string
names:
	for _, name := range names {
		for _, in := range req.Spec.Inputs {
			if within(in.Dest, name) || within(name, in.Dest) {
				continue names
			}
		}
		req.Links = with(req.Links, name, filepath.Join(req.Code.Folder, name))
		linked = append(linked, name)
	}
	req.Code.Linked = linked
	const named = 5
	if more := len(linked) - named; more > 0 {
		linked = append(linked[:named:named], fmt.Sprintf("%d more", more))
	}
	if len(linked) > 0 {
		s.notifyf("linking in %s (not in the snapshot; the job cannot change yours)", strings.Join(linked, ", "))
	}
}

// within reports whether name is dir or lies in it.
func within(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }

func with(m map[string]string, key, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[key] = value
	return m
}
