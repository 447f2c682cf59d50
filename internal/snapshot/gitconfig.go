package snapshot

import (
	"cmp"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/textfile"
)

// maxConfigFiles ends a loop of includes.
const maxConfigFiles = 64

// gitConfig maps keys such as core.excludesfile to their last value.
type gitConfig map[string]string

func (c gitConfig) isTrue(key string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(c[key]))
}

// loadConfig reads the files that git-config(1) lists, in its order.
func loadConfig(gitDir, commonDir string) gitConfig {
	var files []string
	if os.Getenv("GIT_CONFIG_NOSYSTEM") == "" {
		files = append(files, cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"))
	}
	if global, set := os.LookupEnv("GIT_CONFIG_GLOBAL"); set {
		files = append(files, global)
	} else {
		files = append(files, userConfigPath("config"), textfile.ExpandHome("~/.gitconfig"))
	}
	if gitDir != "" {
		files = append(files, filepath.Join(commonDir, "config"), filepath.Join(gitDir, "config.worktree"))
	}
	config, budget := gitConfig{}, maxConfigFiles
	var read func(file string)
	read = func(file string) {
		if budget--; budget < 0 {
			return
		}
		text, _ := readText(file)
		for key, value := range parseConfig(text) {
			if includes(key, file, gitDir) {
				read(textfile.Resolve(filepath.Dir(file), value))
			}
			config[key] = value
		}
	}
	for _, file := range files {
		read(file)
	}
	return config
}

// includes reports whether key is include.path, or an includeIf whose gitdir condition holds.
func includes(key, file, gitDir string) bool {
	condition, conditional := strings.CutPrefix(key, "includeif.")
	condition, isPath := strings.CutSuffix(condition, ".path")
	kind, pattern, _ := strings.Cut(condition, ":")
	if !conditional || !isPath || kind != "gitdir" && kind != "gitdir/i" {
		return key == "include.path"
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if pattern = textfile.ExpandHome(pattern); strings.HasPrefix(pattern, "./") {
		pattern = filepath.Dir(file) + pattern[1:]
	} else if !strings.HasPrefix(pattern, "/") {
		pattern = "/**/" + pattern
	}
	segments, ok := compile(strings.TrimPrefix(pattern, "/"), kind == "gitdir/i")
	return ok && matchPath(segments, strings.TrimPrefix(gitDir, "/"))
}

// parseConfig yields each key, in lower case but for its subsection, and its value.
func parseConfig(text string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		section := ""
		for text := strings.ReplaceAll(text, "\r\n", "\n"); text != ""; {
			text = strings.TrimLeft(text, " \t\n")
			end := strings.IndexAny(text, "=\n#;")
			if end < 0 {
				end = len(text)
			}
			key, value := strings.ToLower(strings.TrimSpace(text[:end])), "true"
			switch {
			case strings.HasPrefix(text, "["):
				section, text = cutSection(text[1:])
				continue
			case strings.HasPrefix(text[end:], "="):
				value, text = cutValue(text[end+1:])
			default:
				_, text, _ = strings.Cut(text, "\n")
			}
			if key != "" && !yield(section+"."+key, value) {
				return
			}
		}
	}
}

func cutSection(text string) (section, rest string) {
	end := strings.IndexAny(text, `]"`)
	if end < 0 {
		return "", ""
	}
	section = strings.ToLower(strings.TrimSpace(text[:end]))
	if text[end] == ']' {
		return section, text[end+1:]
	}
	subsection, rest, _ := strings.Cut(text[end+1:], `"]`)
	return section + "." + subsection, rest
}

func cutValue(text string) (value, rest string) {
	var out []byte
	quoted, kept := false, 0
	text = strings.TrimLeft(text, " \t")
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n' || !quoted && (c == '#' || c == ';'):
			_, rest, _ = strings.Cut(text[i:], "\n")
			return string(out[:kept]), rest
		case c == '"':
			quoted = !quoted
		case c == '\\' && i+1 < len(text):
			if i++; text[i] != '\n' {
				out = append(out, cmp.Or(map[byte]byte{'n': '\n', 't': '\t', 'b': '\b'}[text[i]], text[i]))
				kept = len(out)
			}
		default:
			if out = append(out, c); quoted || c != ' ' && c != '\t' {
				kept = len(out)
			}
		}
	}
	return string(out[:kept]), ""
}

func userConfigPath(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), textfile.ExpandHome("~/.config")), "git", name)
}
