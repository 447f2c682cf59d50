package deps

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// stubMark is the file by which a stub is known.
const stubMark = "stint-stub"

// runPip runs `uv pip` in the attempt's own environment. uv sees only the packages that are installed there, so while it
// runs each of the others has a stub. It then lists them, takes them as satisfied, and cannot remove their files.
func (s shim) runPip(ctx context.Context, args []string) error {
	own := sitePackages(s.Prefix)
	before := listNames(own)
	defer func() {
		removeStubs(own)
		// `uv sync` and `uv run` must then put the locked versions back.
		if !slices.Equal(before, listNames(own)) {
			s.markChanged()
		}
	}()
	if err := addStubs(own, s.Sites); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, s.Program, args...)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

func listNames(dir string) []string {
	names, _ := fs.Glob(os.DirFS(dir), "*") // the pattern is right
	return names
}

// addStubs gives own a metadata folder for each package that it gets from one of the sites.
func addStubs(own string, sites []string) error {
	seen := map[string]bool{}
	for _, site := range append([]string{own}, sites...) {
		entries, _ := os.ReadDir(site) // an image's folder may have gone
		for _, entry := range entries {
			name, _, _ := strings.Cut(entry.Name(), "-")
			name = normalise(name)
			if !strings.HasSuffix(entry.Name(), ".dist-info") || seen[name] {
				continue
			}
			seen[name] = true
			if site == own {
				continue
			}
			if err := addStub(filepath.Join(own, entry.Name()), filepath.Join(site, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func addStub(stub, original string) error {
	if err := errors.Join(os.Mkdir(stub, 0o777), os.WriteFile(filepath.Join(stub, stubMark), nil, 0o666)); err != nil {
		return err
	}
	// To uninstall is to remove what RECORD lists.
	folder := filepath.Base(stub)
	record := folder + "/RECORD,,\n" + folder + "/" + stubMark + ",,\n"
	for _, name := range []string{"METADATA", "WHEEL"} {
		if _, err := os.Stat(filepath.Join(original, name)); err == nil && os.Symlink(filepath.Join(original, name), filepath.Join(stub, name)) == nil {
			record += folder + "/" + name + ",,\n"
		}
	}
	return os.WriteFile(filepath.Join(stub, "RECORD"), []byte(record), 0o666)
}

func removeStubs(own string) {
	entries, _ := os.ReadDir(own)
	for _, entry := range entries {
		if _, err := os.Stat(filepath.Join(own, entry.Name(), stubMark)); err == nil {
			_ = os.RemoveAll(filepath.Join(own, entry.Name())) // one that stays still tells the truth
		}
	}
}
