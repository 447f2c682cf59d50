package diagnose_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/client/diagnose"
	"github.com/stintml/stint/job"
)

func FuzzAnyLogHasACause(f *testing.F) {
	f.Add("FileNotFoundError: [Errno 2] No such file or directory: '/work/../data/a.csv'\nsh: 1: trian: not found")
	f.Add("ModuleNotFoundError: No module named 'a.b'")
	f.Add("No module named '..secret'")
	f.Fuzz(func(t *testing.T, log string) {
		cause := diagnose.Failure(diagnose.Evidence{
			Status: &job.Status{}, Lines: strings.Split(log, "\n"),
			Find: func(pattern string) []string { return []string{pattern} },
			LeftOut: func(name string) (string, bool) {
				if strings.HasPrefix(filepath.Clean(name)+"/", "../") {
					t.Errorf("it looked for %q, outside the folder", name)
				}
				return "", false
			},
		})
		if cause.Reason == "" || cause.Message == "" || cause.Fix == "" {
			t.Errorf("the cause is %+v", cause)
		}
	})
}
