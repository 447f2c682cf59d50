package naming_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/base/naming"
)

func TestLabelsAreLegalAndDistinct(t *testing.T) {
	long := strings.Repeat("x", 79)
	texts := []string{long + "a", long + "b", "My_Exp.v2", "my-exp-v2", "7b-run", "job-7b-run", "", "訓練", "学習", "-"}
	for range 50 {
		texts = append(texts, naming.NewID())
	}
	legal := regexp.MustCompile(`^[a-z]([-a-z0-9]{0,28}[a-z0-9])?$`)
	seen := map[string]bool{}
	for _, text := range texts {
		label := naming.Label(text, 30)
		if !legal.MatchString(label) || seen[label] || legal.MatchString(text) && label != text {
			t.Errorf("%q became %q", text, label)
		}
		seen[label] = true
	}
}

func TestRanges(t *testing.T) {
	if got := naming.Ranges([]int{1, 2, 3, 7, 9, 10}); got != "1-3,7,9-10" {
		t.Errorf("got %s", got)
	}
}
