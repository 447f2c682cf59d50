package jobdir

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestToolFilesAreNoResults(t *testing.T) {
	const (
		venv  = "@/pyvenv.cfg @/bin/python @/lib/python3.12/site-packages/six.py "
		conda = "@/conda-meta/history @/bin/python @/lib/libz.so @/ssl/cert.pem @/x86_64-conda-linux-gnu/bin/ld "
		hub   = "@/CACHEDIR.TAG @/.locks/models--a--b/1.lock @/models--a--b/blobs/1 @/blobs/.huggingface-shared-blobs @/blobs/12/1234 "
	)
	in := func(dir, files string) string { return strings.ReplaceAll(files, "@", dir) }
	for name, c := range map[string]struct {
		shipped, keep, written, want string
		caches                       []ModelCache
	}{
		"a virtual environment":    {written: in("tools/env", venv) + "lib/own", want: "lib/own"},
		"a conda environment":      {written: in("env", conda)},
		"beside the project":       {written: in("../e", venv) + in("../../c", conda)},
		"pixi and egg-info":        {written: ".pixi/envs/default/x src/net.egg-info/PKG-INFO"},
		"results in an env":        {written: in("out", conda) + "out/model.pt out/runs/1", want: "out/model.pt out/runs/1"},
		"a copy of pyvenv.cfg":     {written: "out/pyvenv.cfg out/bin/model", want: "out/bin/model out/pyvenv.cfg"},
		"conda's names in a venv":  {written: in("out", venv) + "out/targets/1", want: "out/targets/1"},
		"the working directory":    {written: in(".", venv) + "lib/own.so", want: "bin/python lib/own.so pyvenv.cfg"},
		"a folder of the project":  {shipped: "app/lib/code", written: in("app", venv) + "app/lib/made", want: "app/lib/made"},
		"an env that Keep names":   {keep: "e", written: in("e", venv), want: "e/bin/python e/lib/python3.12/site-packages/six.py e/pyvenv.cfg"},
		"the hub's cache":          {written: in("out", hub) + in(".", hub) + "out/model.pt", want: "out/model.pt"},
		"names like the hub's":     {written: "out/models--old/1 out/blobs/1 run/.locks/1", want: "out/blobs/1 out/models--old/1 run/.locks/1"},
		"a cache that a job named": {caches: []ModelCache{{"home/me/project/out", []string{"hub"}}}, written: "out/hub/1 out/model.pt hub/1", want: "hub/1 out/model.pt"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkdir(t, t.TempDir(), 1, 0, replica)
			w.folder.ModelCaches = c.caches
			w.write("old", strings.Fields(c.shipped)...)
			w.begin(strings.Fields(c.keep)...)
			w.write("new", strings.Fields(c.written)...)
			w.wantResults(strings.Fields(c.want)...)
			// An attempt on another node would delete any file of the code that counted as replaced.
			if _, replaced, err := w.folder.Changes(t.Context(), w.disk); len(replaced) > 0 || err != nil {
				t.Errorf("replaced: %v, %v", replaced, err)
			}
		})
	}
}

func TestALinkIntoTheSharedCacheIsNoResult(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.folder.SharedCache = "/store/cache"
	w.write("old", "src/net.py")
	w.begin()
	check(t, errors.Join(os.Symlink("/store/cache/envs/1/_version.py", w.path("src/_version.py")), os.Symlink("/store/cached", w.path("own"))))
	w.wantResults("own")
}
