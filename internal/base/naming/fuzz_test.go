package naming_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/stintml/stint/internal/base/naming"
)

func FuzzLabelsAreLegal(f *testing.F) {
	f.Add("7b_Exp.v2 İ", uint8(0))
	f.Fuzz(func(t *testing.T, text string, n uint8) {
		limit := 10 + int(n)%54
		if label := naming.Label(text, limit); len(label) > limit || len(validation.IsDNS1035Label(label)) > 0 {
			t.Errorf("%q became %q", text, label)
		}
	})
}
