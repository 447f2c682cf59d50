package isolate

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/base/shell"
)

const (
	// largestScript is the size above which a file is a program or library, which an installer replaces and never edits.
	largestScript = 1 << 20
	// longestShebang is what every kernel reads of a #! line.
	longestShebang = 127
)

//go:embed share_packages.py
var sharePackages []byte

// IsVenv reports whether dir is a Python virtual environment.
func IsVenv(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "pyvenv.cfg"))
	return err == nil
}

// Venv makes at dest a virtual environment that has the scripts of the one at
// source and imports its packages. Installers see that those packages are not
// its own, so they leave them alone and install into dest.
// Each Python of the new environment runs hook as it starts.
func Venv(ctx context.Context, source, dest string, hook []byte) error {
	return venvOver(ctx, source, dest, func(venv, packages, to string) error { return sharePackagesOf(venv, packages, to, hook) })
}

// CachedVenv is [Venv] for a source that is stint's own. Python may write bytecode there, for later jobs to use.
func CachedVenv(ctx context.Context, source, dest string) error {
	return venvOver(ctx, source, dest, func(venv, packages, to string) error {
		// Some libraries look for their files in site.getsitepackages(). Python reads an environment's .pth files twice.
		pth := fmt.Appendf(nil, "import site; %+[1]q in site.PREFIXES or (site.PREFIXES.append(%+[1]q), site.addsitedir(%+[2]q))\n", venv, packages)
		return errors.Join(os.MkdirAll(to, 0o777), os.WriteFile(filepath.Join(to, "zz_stint.pth"), pth, 0o666))
	})
}

// venvOver copies an environment but for its site-packages, for which it calls share.
func venvOver(ctx context.Context, source, dest string, share func(venv, packages, to string) error) error {
	resolved, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	if err := os.RemoveAll(dest); err != nil {
		return err
	}
	move := strings.NewReplacer(source, dest, resolved, dest)
	// activate is a shell's script, and has the path in whichever quotes its maker chose.
	var asShellWord []string
	for _, quote := range []string{`"`, `'`, ""} {
		asShellWord = append(asShellWord, quote+source+quote, shell.Quote(dest), quote+resolved+quote, shell.Quote(dest))
	}
	return walk(ctx, source, func(path, name string, info fs.FileInfo) error {
		to := filepath.Join(dest, name)
		switch {
		case info.IsDir() && info.Name() == "site-packages":
			if err := share(resolved, path, to); err != nil {
				return err
			}
			return fs.SkipDir
		case info.IsDir():
			return os.MkdirAll(to, 0o777)
		case info.Mode()&fs.ModeSymlink != 0:
			return copyLink(path, name, to)
		case !info.Mode().IsRegular():
			return nil
		case info.Size() > largestScript:
			return os.Symlink(path, to)
		case name == filepath.Join("bin", "activate"):
			return copyScript(path, to, info, strings.NewReplacer(asShellWord...), dest)
		case filepath.Dir(name) == "bin":
			return copyScript(path, to, info, move, dest)
		}
		return copyFile(path, to, info)
	})
}

// sharePackagesOf makes an empty site-packages folder, dest, whose Python also imports from packages.
func sharePackagesOf(venv, packages, dest string, hook []byte) error {
	if err := os.MkdirAll(dest, 0o777); err != nil {
		return err
	}
	// Python reads .pth files in the order of their names, so what the job installs comes first.
	const pth = "%s\nimport _stint_share_packages as s; s.share(%s, %s)\nimport _stint_hook\n"
	files := map[string][]byte{
		"_stint_share_packages.py": sharePackages,
		"_stint_hook.py":           hook,
		"zz_stint.pth":             fmt.Appendf(nil, pth, packages, strconv.QuoteToASCII(venv), strconv.QuoteToASCII(packages)),
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dest, name), content, 0o666); err != nil {
			return err
		}
	}
	return nil
}

// copyScript points a script such as pip or activate, which holds its environment's path, at the new environment.
func copyScript(source, dest string, info fs.FileInfo, move *strings.Replacer, venv string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return unlessUnusable(err)
	}
	if bytes.IndexByte(content, 0) >= 0 {
		return create(dest, bytes.NewReader(content), info)
	}
	text := move.Replace(string(content))
	first, rest, _ := strings.Cut(text, "\n")
	kernelCannotRead := len(first) > longestShebang || strings.Contains(venv, " ")
	if program, ok := strings.CutPrefix(first, "#!"+venv); ok && kernelCannotRead {
		// This is what pip writes for such a path. To Python the second and third lines are a string.
		text = fmt.Sprintf("#!/bin/sh\n'''exec' %s%s \"$0\" \"$@\"\n' '''\n%s", shell.Quote(venv), program, rest)
	}
	return create(dest, strings.NewReader(text), info)
}
