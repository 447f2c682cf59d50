package deps

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/base/shell"
)

// pythonHeader matches the two ways in which installers name a script's Python.
var pythonHeader = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\A#!(?:/bin/sh\n'''exec' .*python.*\n' '''|.*python[^/\n]*)\n`)
})

// withInterpreter returns a Python script that starts another Python. It reports whether the text was such a script.
func withInterpreter(script, python string) (string, bool) {
	const longestShebang = 127
	header := pythonHeader().FindString(script)
	body := script[len(header):]
	switch {
	case header == "":
		return script, false
	case len(python)+len("#!") > longestShebang || strings.Contains(python, " "):
		// To Python the second and third lines are a string.
		return "#!/bin/sh\n'''exec' " + shell.Quote(python) + " \"$0\" \"$@\"\n' '''\n" + body, true
	}
	return "#!" + python + "\n" + body, true
}

// sitePackages returns the folder of an environment's packages, or "" if it has no Python.
func sitePackages(prefix string) string {
	entries, _ := os.ReadDir(filepath.Join(prefix, "lib"))
	for _, entry := range entries {
		dir := filepath.Join(prefix, "lib", entry.Name(), "site-packages")
		if _, err := os.Stat(dir); err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), "py") {
			return dir
		}
	}
	return ""
}

// addSites makes an environment import from further folders of packages, after its own.
func addSites(venv string, sites ...string) error {
	var lines strings.Builder
	for _, dir := range sites {
		fmt.Fprintf(&lines, "import site; site.addsitedir(%+q)\n", dir)
	}
	// Python reads .pth files in the order of their names.
	return os.WriteFile(filepath.Join(sitePackages(venv), "zz_stint_base.pth"), []byte(lines.String()), 0o666)
}
