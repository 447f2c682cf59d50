package platform

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func TestOnlyThisPackageKnowsAPlatformByName(t *testing.T) {
	names := []string{`Site\.Platform\b`, `plan\.Platform\b`}
	for name := range platforms {
		if name != "" {
			names = append(names, `plan\.`+string(name)+`\b`, `"`+string(name)+`"`)
		}
	}
	byName := regexp.MustCompile("(?i:" + strings.Join(names, "|") + ")")
	checked := 0
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") || filepath.Dir(path) == "../platform" {
			return err
		}
		source, err := os.ReadFile(path)
		if found := byName.Find(source); found != nil {
			t.Errorf("%s uses %s: add a field to Platform and ask that", path, found)
		}
		checked++
		return err
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d of the agent's files: %v", checked, err)
	}
}

func TestAnUnknownPlatformIsRefused(t *testing.T) {
	_, err := Of(&plan.Plan{Site: plan.Site{Platform: "mainframe"}})
	if !errors.Is(err, job.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
