package depsfile

import (
	"bytes"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/job"
)

// maxFileSize is far above the largest lock files, which have a few megabytes.
const maxFileSize = 64 * job.MiB

// manifest is the part of a pyproject.toml, or of a script's block, that stint reads.
type manifest struct {
	isDamaged bool
	Project   *struct {
		Name           string
		Dependencies   []string
		Dynamic        []string
		RequiresPython string `toml:"requires-python"`
	}
	// RequiresPython is a script's.
	RequiresPython string `toml:"requires-python"`
	Tool           struct {
		UV struct {
			Workspace struct{ Members []string }
			Conflicts []any
			// Sources holds, for each package, a table or a list of tables.
			Sources map[string]any
		}
	}
}

// localSources returns the paths that the manifest has uv take packages from.
func (m manifest) localSources() (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(m.Tool.UV.Sources)) {
		for _, choice := range asList(m.Tool.UV.Sources[name]) {
			source, _ := choice.(map[string]any)
			if path, ok := source["path"].(string); ok {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// readProject gives no error for a file that is missing or wrong, since uv reports those best.
func readProject(dir string) manifest {
	text, _ := textfile.Load(filepath.Join(dir, pyproject), maxFileSize)
	return parseManifest(string(text))
}

func parseManifest(text string) (m manifest) {
	m.isDamaged = toml.Unmarshal([]byte(text), &m) != nil
	return m
}

const blockStart = "# /// script"

var trailingSpace = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)[ \t]+$`) })

func hasBlock(file string) bool {
	if !isFile("", file) {
		return false
	}
	text, _ := textfile.Load(file, maxFileSize)
	if !bytes.Contains(text, []byte(blockStart)) {
		return false
	}
	// PEP 723 allows no space at the end of its marks. [Folder.Describe] says so, where uv would install nothing.
	_, found := scriptBlock(trailingSpace().ReplaceAllString(string(text), ""))
	return found
}

// scriptBlock returns the TOML in a script's PEP 723 block. That ends at the last `# ///` of an unbroken run of comments.
func scriptBlock(script string) (block string, found bool) {
	lines := strings.Split(script, "\n")
	start := slices.Index(lines, blockStart)
	if start < 0 {
		return "", false
	}
	var content strings.Builder
	for _, line := range lines[start+1:] {
		if line == "# ///" {
			block = content.String()
			found = true
		}
		if line != "#" && !strings.HasPrefix(line, "# ") {
			break
		}
		content.WriteString(strings.TrimPrefix(line[1:], " ") + "\n")
	}
	return block, found
}

// references are the files and folders that a requirements file names.
type references struct {
	// includes are requirements and constraints files, from the file's own folder.
	includes []string
	// packages are folders and archives to install, and folders of wheels, from the working directory.
	packages []string
}

var (
	requirementsOption = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:(-[rcef])\s*=?|(--requirement|--constraint|--editable|--find-links)[\s=])\s*(.+)`)
	})
	// afterPath is a marker, an option, extras or a fragment.
	afterPath = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\s*(;|\s--|\[|#).*`) })
)

func parseRequirements(text string) (refs references) {
	text = shellComment().ReplaceAllString(strings.ReplaceAll(text, "\\\n", " "), "")
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		option := ""
		if match := requirementsOption().FindStringSubmatch(line); match != nil {
			option = match[1] + match[2]
			line = match[3]
		}
		_, target, isNamed := strings.Cut(line, "@")
		if isNamed && !strings.Contains(strings.TrimSuffix(line, target), "/") {
			line = target
		}
		name := strings.Trim(afterPath().ReplaceAllString(line, ""), ` "'`)
		name = strings.Replace(name, "file://${PROJECT_ROOT}", ".", 1)
		if !strings.HasPrefix(name, "file://") {
			name = strings.TrimPrefix(name, "file:")
		}
		isPath := option != "" || strings.HasPrefix(name, ".") || strings.Contains(name, "/") || IsArchive(name)
		switch {
		case !isPath, name == "", strings.HasPrefix(name, "-"), strings.ContainsAny(name, ":$"):
		case slices.Contains([]string{"-r", "-c", "--requirement", "--constraint"}, option):
			refs.includes = append(refs.includes, name)
		default:
			refs.packages = append(refs.packages, name)
		}
	}
	return refs
}

// IsArchive reports whether a path names a wheel or a packed source, and not a folder.
func IsArchive(name string) bool {
	return slices.ContainsFunc([]string{".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".conda"}, func(end string) bool { return strings.HasSuffix(name, end) })
}

// Tools write the lock files, one source a line, and to decode one whole would add tens of milliseconds to each submit.
var (
	uvLocalSource = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^source = \{ (?:editable|directory|virtual|path) = "([^"]+)" \}`)
	})
	pixiLocalSource = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^- (?:pypi|conda|conda_source): (?:\S+ @ )?([^:\n]+)\n`)
	})
)

// UVLocalSources returns the folders and archives that a uv.lock installs from.
func UVLocalSources(lock string) []string { return localSources(lock, uvLocalSource()) }

// localSources returns the folders and archives that a lock installs from.
func localSources(lock string, source *regexp.Regexp) (paths []string) {
	prefix, _ := source.LiteralPrefix()
	for line := range strings.Lines(lock) {
		if !strings.HasPrefix(line, prefix) {
			continue
		}
		if match := source.FindStringSubmatch(line); match != nil {
			paths = append(paths, match[1])
		}
	}
	return paths
}
