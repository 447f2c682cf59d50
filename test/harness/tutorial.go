package harness

import (
	"regexp"
	"strings"

	"github.com/stintml/stint/test/harness/testbin"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// RunTutorial runs the commands under some headings of docs/tutorial.md as one script, in the project, and
// returns all that they printed. replace holds pairs of a text in the tutorial, such as an example's host, and
// what stands for it here.
func (u *User) RunTutorial(headings []string, replace ...string) string {
	u.Helper()
	page := u.Read(testbin.Root(u), "docs", "tutorial.md")
	script := "exec 2>&1\n"
	for _, heading := range headings {
		_, section, ok := strings.Cut(page, "\n## "+heading+"\n")
		if !ok {
			u.Fatalf("the tutorial has no section %q", heading)
		}
		section, _, _ = strings.Cut(section, "\n## ")
		for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
			script += strings.NewReplacer(replace...).Replace(block[1])
		}
	}
	u.OnPath(testbin.Dir(u))
	return u.Shell(script)
}
