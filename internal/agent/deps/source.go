package deps

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/process/isolate"
)

// source is a throw-away copy of the project's folder. Builds run there, since they write among the project's files.
type source struct {
	root string
	// files are those that it had before any build.
	files map[string]bool
}

func copySource(ctx context.Context, replica *launch.Replica, root string) (*source, error) {
	temp, err := replica.TempDir()
	if err != nil {
		return nil, err
	}
	// The tools write down the path with its links resolved.
	if temp, err = filepath.EvalSymlinks(temp); err != nil {
		return nil, err
	}
	top := filepath.Join(temp, "source")
	// A version may come from git, and the repository may begin above the project.
	repository := repositoryOf(replica)
	below, isBelow := strings.CutPrefix(root, repository)
	if !isBelow {
		below = "."
	}
	s := &source{root: filepath.Join(top, below)}
	if err := s.fill(ctx, root); err != nil {
		return nil, fmt.Errorf("copying the project to build it: %w", err)
	}
	if isBelow {
		if err := isolate.Copy(ctx, filepath.Join(repository, ".git"), filepath.Join(top, ".git")); err != nil {
			return nil, err
		}
	}
	s.files, err = listFiles(s.root)
	for name := range s.files {
		// An earlier attempt linked in what the last build generated, and this build must not write through that.
		if target, _ := os.Readlink(filepath.Join(s.root, name)); strings.HasPrefix(target, replica.CacheDir+"/") {
			delete(s.files, name)
			_ = os.Remove(filepath.Join(s.root, name))
		}
	}
	return s, err
}

// repositoryOf returns the top of the job's git repository, if it has one, with a final slash.
func repositoryOf(replica *launch.Replica) string {
	return strings.TrimSuffix(replica.WorkDir+"/", replica.Plan.Code.Prefix)
}

// fill copies the code. What looks like data is only linked.
func (s *source) fill(ctx context.Context, root string) error {
	if err := os.MkdirAll(s.root, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		from := filepath.Join(root, entry.Name())
		to := filepath.Join(s.root, entry.Name())
		if isolate.IsVenv(from) {
			continue
		}
		if entry.Name() == pixiDir {
			from = filepath.Join(from, pixiConfig)
			to = filepath.Join(to, pixiConfig)
			_ = os.Mkdir(filepath.Dir(to), 0o700) // the copy reports a failure
		}
		budget := isolate.Budget{Files: 20_000, Bytes: 256 << 20}
		isSmall, err := budget.Spend(ctx, from)
		switch {
		case err != nil:
		case isSmall && entry.Type()&fs.ModeSymlink == 0:
			err = isolate.Copy(ctx, from, to)
		default:
			err = os.Symlink(from, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// generated returns the files that builds have added and that the project needs to run,
// such as a version module or a compiled extension.
func (s *source) generated() ([]string, error) {
	now, err := listFiles(s.root)
	var names []string
	for name := range now {
		folders := strings.Split(filepath.Dir(name), "/")
		isByProduct := slices.ContainsFunc(folders, func(folder string) bool {
			isHidden := folder != "." && strings.HasPrefix(folder, ".")
			return isHidden || strings.HasSuffix(folder, ".egg-info") || slices.Contains([]string{"build", "target", "__pycache__"}, folder)
		})
		if !s.files[name] && !isByProduct && !strings.HasSuffix(name, ".lock") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// listFiles returns the paths from dir of its files and links.
func listFiles(dir string) (map[string]bool, error) {
	files := map[string]bool{}
	return files, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = true
		}
		return err
	})
}
