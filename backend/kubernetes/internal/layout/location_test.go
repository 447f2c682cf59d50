package layout

import (
	"strings"
	"testing"
)

func FuzzParseStorage(f *testing.F) {
	f.Add("pvc://scratch/a/../b")
	f.Fuzz(func(t *testing.T, uri string) {
		if l, err := ParseStorage(uri); err == nil && l.Claim != "" && !strings.HasPrefix(l.InPod()+"/", ClaimsDir+"/"+l.Claim+"/") {
			t.Errorf("%q leads to %s", uri, l.InPod())
		}
	})
}
