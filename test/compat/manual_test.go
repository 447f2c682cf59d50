package compat_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/internal/cli"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

// pages returns the text of the README and each page of the manual, by path.
func pages(t *testing.T) map[string]string {
	root := testbin.Root(t)
	texts := map[string]string{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && (name == "README.md" || strings.HasPrefix(name, "docs/") && strings.HasSuffix(name, ".md")) {
			var text []byte
			text, err = os.ReadFile(filepath.Join(root, name))
			texts[name] = string(text)
		} else if err == nil && entry.IsDir() && name != "." && !strings.HasPrefix(name, "docs") {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return texts
}

func TestTheTutorialRunsOnThisMachine(t *testing.T) {
	u := harness.NewUser(t)
	u.CopyIn("examples/quickstart")
	out := u.RunTutorial([]string{"Run a job", "Make a mistake", "Try several values", "Rehearse several nodes", "Keep the job in a file", "Tidy up"})
	for _, want := range []string{"saved model.json", "exit code 1", "Python has no module tensorflo", "best test_accuracy first", "[worker-1] node 1 of 2", "deleted"} {
		if !strings.Contains(out, want) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
}

// TestTheManualsCommandsAndFlagsExist covers the commands that need a cluster or an account to run.
func TestTheManualsCommandsAndFlagsExist(t *testing.T) {
	shown := regexp.MustCompile("(?m)(?:^(?:\\$ | {4})?|`)stint ([a-z][^`\n]*)(`?)")
	flags := regexp.MustCompile(`(?:^| )(--[a-z][a-z-]*|-[a-zA-Z]\b)`)
	quoted := regexp.MustCompile(`'[^']*'|"[^"]*"`)
	checked := 0
	for name, text := range pages(t) {
		text = strings.ReplaceAll(text, "\\\n", " ")
		for _, at := range shown.FindAllStringSubmatchIndex(text, -1) {
			inBlock := strings.Count(text[:at[0]], "```")%2 == 1 || strings.HasPrefix(text[at[0]:], "    ")
			if !inBlock && text[at[0]] != '`' {
				continue // a sentence that begins with the program's name
			}
			line := quoted.ReplaceAllString(text[at[2]:at[3]], "TEXT")
			for _, end := range []string{" -- ", " #", " |", " &&", ";"} {
				line, _, _ = strings.Cut(line, end)
			}
			root := cli.Root(all.Backends())
			root.InitDefaultCompletionCmd()
			cmd, _, err := root.Find(strings.Fields(line))
			if err != nil {
				t.Errorf("%s: stint %s: no such command", name, line)
				continue
			}
			cmd.InitDefaultHelpFlag()
			cmd.Flags().AddFlagSet(cmd.InheritedFlags())
			for _, match := range flags.FindAllStringSubmatch(line, -1) {
				flag := strings.TrimLeft(match[1], "-")
				checked++
				if cmd.Flags().Lookup(flag) == nil && (len(flag) > 1 || cmd.Flags().ShorthandLookup(flag) == nil) {
					t.Errorf("%s: stint %s: no flag %s", name, line, match[1])
				}
			}
		}
	}
	if checked < 100 {
		t.Errorf("only %d flags were found to check", checked)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading := regexp.MustCompile(`(?m)^#+ (.*)`)
	texts := pages(t)
	for name, text := range texts {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := name
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(name), match[1])
			}
			_, err := os.Stat(filepath.Join(testbin.Root(t), target))
			if err != nil || match[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(texts[target], -1), func(h []string) bool {
				return strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s: the link %s leads nowhere", name, match[0])
			}
		}
	}
}
