package jobdir

import (
	"io/fs"
	"testing"
)

func FuzzAGlobThatNamesAFolderNamesItsFiles(f *testing.F) {
	f.Add("out/**/{a,b}[0-9]*", "out/x/a1")
	f.Add("./a[/", "a[")
	f.Fuzz(func(t *testing.T, glob, name string) {
		if !fs.ValidPath(name) || name == "." || len(glob) > 60 {
			return
		}
		if !Match(name, name) || Match(glob, name) && !Match(glob, name+"/file") {
			t.Errorf("%q or its own name does not keep all of %q", glob, name)
		}
	})
}
