package archive

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func stackOfAll(archives ...[]byte) Stack {
	stack := Stack{Open: func(_ context.Context, digest string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(digest)), nil
	}}
	for _, packed := range archives {
		stack.Digests = append(stack.Digests, string(packed))
	}
	return stack
}

func packLayer(tb testing.TB, changes []Change, add func(*Writer) error) []byte {
	var out bytes.Buffer
	w, err := NewLayerWriter(&out, changes)
	check(tb, err)
	if add != nil {
		check(tb, add(w))
	}
	check(tb, w.Close())
	return out.Bytes()
}

func packBase(tb testing.TB, headers ...*tar.Header) []byte {
	packed, err := io.ReadAll(compressed(rawTar(tb, headers...)))
	check(tb, err)
	return packed
}

// patchTo returns the layer that adds a word to the "hello" of [pack], and that expects the given result.
func patchTo(tb testing.TB, result string) []byte {
	return packLayer(tb, []Change{{Op: Patch, Path: "a/tool"}}, func(w *Writer) error {
		return w.Patch("a/tool", 0o644, sha256.Sum256([]byte(result)), []Piece{{0, 5}, {New, 6}}, func(w io.Writer, _ int) error {
			_, err := io.WriteString(w, " there")
			return err
		})
	})
}

func TestAPatchIsCheckedAgainstItsSum(t *testing.T) {
	for below, fits := range map[string]bool{"hello": true, "jello": false} {
		dest := t.TempDir()
		stack := stackOfAll(pack(t, 5, strings.NewReader(below)), patchTo(t, "hello there"))
		_, err := stack.Extract(t.Context(), dest)
		got, _ := os.ReadFile(filepath.Join(dest, "a/tool"))
		if fits && (err != nil || string(got) != "hello there") || !fits && (!errors.Is(err, errBadPatch) || got != nil) {
			t.Errorf("on top of %q it gives %q, %v", below, got, err)
		}
		if files, err := stack.ReadFiles(t.Context()); (err == nil) != fits || fits && string(files["a/tool"]) != "hello there" {
			t.Errorf("in memory, on top of %q it gives %q, %v", below, files, err)
		}
	}
}

func TestALayerAndABaseAreNotMistakenForEachOther(t *testing.T) {
	base := pack(t, 5, strings.NewReader("hello"))
	for _, stack := range []Stack{stackOfAll(patchTo(t, "")), stackOfAll(base, base)} {
		if _, err := stack.Extract(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "layer") {
			t.Errorf("got %v", err)
		}
	}
}

func TestALayerChangesNothingOutsideTheDestination(t *testing.T) {
	for _, base := range [][]*tar.Header{{link("l", ".."), link("m", "../mine")}, {file(Self)}} {
		for _, name := range []string{"../mine", "l/mine", "m", "mine"} {
			for _, op := range []Op{Remove, Touch, Replace} {
				dest, untouched := neighbourhood(t)
				layer := packLayer(t, []Change{{Op: op, Path: name, Modified: 1}}, func(w *Writer) error {
					if op != Replace {
						return nil
					}
					return w.File(name, 0o644, time.Time{}, 3, strings.NewReader("new"))
				})
				_ = stackOfAll(packBase(t, base...), layer).ExtractInput(t.Context(), dest)
				untouched()
			}
		}
	}
}

func FuzzChanges(f *testing.F) {
	f.Add("- 0 0 a/tool\x00t 5 1 l\x00- 0 0 up/mine\x00")
	f.Fuzz(func(t *testing.T, list string) {
		changes, err := ParseChanges(list)
		if err != nil {
			return
		}
		dest, untouched := neighbourhood(t)
		_ = stackOfAll(packBase(t, file("a/tool"), link("up", "..")), packLayer(t, changes, nil)).ExtractInput(t.Context(), dest)
		untouched()
	})
}

func FuzzPatch(f *testing.F) {
	sum := sha256.Sum256([]byte("hello!"))
	f.Add(bytes.Join([][]byte{sum[:], Piece{0, 5}.encode(), Piece{New, 1}.encode(), []byte("!")}, nil))
	f.Fuzz(func(t *testing.T, patch []byte) {
		const limit = 1000
		var made bytes.Buffer
		_, err := ApplyPatch(&made, strings.NewReader("hello"), bytes.NewReader(patch), limit)
		if sum := sha256.Sum256(made.Bytes()); made.Len() > limit || err == nil && !bytes.HasPrefix(patch, sum[:]) {
			t.Errorf("it made %q, with the error %v", &made, err)
		}
	})
}
