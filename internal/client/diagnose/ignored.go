package diagnose

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/job"
)

var missingFile = sync.OnceValues(func() (message, word *regexp.Regexp) {
	return regexp.MustCompile(`(?i)no such file|not found|does not exist|doesn't exist|can't open|cannot open|could not find|No module named`),
		regexp.MustCompile(`'[^']+'|"[^"]+"|[\w./+@-]+`)
})

// leftOutFile looks for a file that the job missed and the user has, but ignores.
func leftOutFile(e Evidence) (job.Cause, bool) {
	message, word := missingFile()
	for _, line := range slices.Backward(append(slices.Clone(e.Lines), e.Status.Message)) {
		if e.LeftOut == nil || !message.MatchString(line) {
			continue
		}
		for _, text := range word.FindAllString(line, 64) {
			for _, name := range readings(strings.Trim(text, `'"`), strings.Contains(line, "No module named")) {
				if rule, ok := e.LeftOut(name); ok {
					return job.Cause{
						Reason:  "IgnoredFile",
						Message: fmt.Sprintf("%s is in your folder, but the ignore rule %s kept it out of the job", name, rule),
						Fix:     fmt.Sprintf("pass it with --input %s, or add the line !%[1]s to .stintignore", name),
					}, true
				}
			}
		}
	}
	return job.Cause{}, false
}

// readOnlyFolder looks for a write to a large ignored folder that failed. A container gets such a
// folder read-only, and an ordinary user's overlay cannot copy a file that has another owner or group.
func readOnlyFolder(e Evidence) (job.Cause, bool) {
	if e.Status.Code == nil {
		return job.Cause{}, false
	}
	_, word := missingFile()
	for _, line := range slices.Backward(e.Lines) {
		if !strings.Contains(line, "Read-only file system") && !strings.Contains(line, "Value too large for defined data type") {
			continue
		}
		for _, text := range word.FindAllString(line, 64) {
			for _, name := range e.Status.Code.Linked {
				if !strings.Contains("/"+strings.Trim(text, `'"`)+"/", "/"+name+"/") {
					continue
				}
				top, _, _ := strings.Cut(name, "/")
				return job.Cause{
					Reason:  "ReadOnlyFolder",
					Message: fmt.Sprintf("%s is too large to copy, so the job may only read the file that it tried to write there", top),
					Fix:     fmt.Sprintf("write somewhere else, or pass --input %s to let the job change the original", top),
				}, true
			}
		}
	}
	return job.Cause{}, false
}

// readings returns the relative paths that a word of an error message may stand for.
func readings(text string, module bool) []string {
	if module {
		folder := strings.ReplaceAll(text, ".", "/")
		return []string{folder + ".py", folder}
	}
	name := path.Clean(text)
	if !path.IsAbs(name) {
		if name == "." || strings.HasPrefix(name, "..") {
			return nil
		}
		return []string{name}
	}
	// The job's working directory is somewhere in an absolute path.
	var tails []string
	for rest := name[1:]; rest != ""; _, rest, _ = strings.Cut(rest, "/") {
		tails = append(tails, rest)
	}
	return tails
}
