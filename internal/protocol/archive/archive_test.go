package archive

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/stintml/stint/job"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func file(name string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: 3}
}

func link(name, target string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

// rawTar writes what [Writer] never would. It ends early at a file that is too large to fill.
func rawTar(tb testing.TB, headers ...*tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		if check(tb, w.WriteHeader(header)); header.Size > 3 {
			return out.Bytes()
		}
		_, _ = w.Write([]byte("new")[:header.Size])
	}
	check(tb, w.Close())
	return out.Bytes()
}

func compressed(data []byte) *bytes.Reader { return bytes.NewReader(zstd.EncodeTo(nil, data)) }

// neighbourhood returns a destination, and a check that all around it is as it was.
func neighbourhood(tb testing.TB) (dest string, untouched func()) {
	top := tb.TempDir()
	check(tb, os.WriteFile(filepath.Join(top, "mine"), []byte("old"), 0o600))
	return filepath.Join(top, "dest"), func() {
		tb.Helper()
		entries, _ := os.ReadDir(top)
		content, _ := os.ReadFile(filepath.Join(top, "mine"))
		info, err := os.Lstat(filepath.Join(top, "mine"))
		if err != nil || info.Mode() != 0o600 || string(content) != "old" || len(entries) > 2 || len(entries) == 2 && entries[0].Name() != "dest" {
			tb.Fatalf("outside the destination there is now %v, and mine holds %q", entries, content)
		}
	}
}

func leadingOut() map[string][]*tar.Header {
	return map[string][]*tar.Header{
		"a parent":                {file("../x")},
		"a hidden parent":         {file("a/../../x")},
		"through a link":          {link("l", ".."), file("l/x")},
		"a folder through a link": {link("l", ".."), {Typeflag: tar.TypeDir, Name: "l/x/"}},
		"a link through a link":   {link("l", ".."), link("l/x", "y")},
		"through two links":       {link("a/b", ".."), link("l", "a/b/.."), file("l/x")},
		"a hard link":             {{Typeflag: tar.TypeLink, Name: "x", Linkname: "../mine"}},
		"a pipe":                  {{Typeflag: tar.TypeFifo, Name: "x"}},
		"beside a single file":    {file(Self), file("mine")},
	}
}

func TestNothingIsWrittenOutsideTheDestination(t *testing.T) {
	for name, headers := range leadingOut() {
		t.Run(name, func(t *testing.T) {
			dest, untouched := neighbourhood(t)
			if err := stackOf(compressed(rawTar(t, headers...)), nil).ExtractInput(t.Context(), dest); err == nil {
				t.Error("the archive was accepted")
			}
			untouched()
		})
	}
	dest, untouched := neighbourhood(t)
	for _, headers := range [][]*tar.Header{{file(filepath.Join(dest, "../x"))}, {link("l", filepath.Dir(dest)), file("l/x")}} {
		if err := extract(t.Context(), compressed(rawTar(t, headers...)), dest); err == nil {
			t.Error("an absolute path was accepted")
		}
	}
	check(t, extract(t.Context(), compressed(rawTar(t, link("l", "../mine"), file("l"))), dest))
	check(t, errors.Join(os.RemoveAll(dest), os.Symlink(".", dest)))
	check(t, stackOf(compressed(rawTar(t, file("mine"))), nil).ExtractInput(t.Context(), dest))
	untouched()
}

func TestLimitsAndVersions(t *testing.T) {
	for _, c := range []struct {
		header *tar.Header
		kind   error
		words  string
	}{
		{file(strings.Repeat("a/", MaxDepth+1) + "x"), job.ErrInvalid, "256 folders deep"},
		{&tar.Header{Typeflag: tar.TypeReg, Name: "x", Size: MaxSize + 1}, job.ErrInvalid, "more than 1Ti"},
		{&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{versionKey: "3"}}, job.ErrUnsupported, "upgrade stint"},
	} {
		if err := extract(t.Context(), compressed(rawTar(t, c.header)), t.TempDir()); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.words) {
			t.Errorf("got %v, want %q", err, c.words)
		}
	}
}

func pack(tb testing.TB, size int64, content io.Reader) []byte {
	var out bytes.Buffer
	w, err := NewWriter(&out)
	check(tb, err)
	check(tb, errors.Join(w.Dir("empty"), w.File("a/tool", fs.ModeSetuid|0o751, time.Unix(1e9, 9e8), size, content), w.Link("l", "a/tool"), w.Close()))
	return out.Bytes()
}

func TestRoundTrip(t *testing.T) {
	dest := t.TempDir()
	for _, content := range []string{"first", "again"} {
		check(t, extract(t.Context(), bytes.NewReader(pack(t, 5, strings.NewReader(content+" and more"))), dest))
		got, err := os.ReadFile(filepath.Join(dest, "l"))
		check(t, err)
		info, err := os.Stat(filepath.Join(dest, "a/tool"))
		check(t, err)
		if _, err := os.ReadDir(filepath.Join(dest, "empty")); err != nil || string(got) != content || info.Mode() != 0o751 || info.ModTime().Unix() != 1e9 {
			t.Errorf("got %q with mode %v of %v (%v)", got, info.Mode(), info.ModTime(), err)
		}
	}
}

func TestDamageIsNoticed(t *testing.T) {
	whole := pack(t, 5, strings.NewReader("hello"))
	dest := t.TempDir()
	for length := range whole {
		if err := extract(t.Context(), bytes.NewReader(whole[:length]), dest); err == nil {
			t.Fatalf("the first %d of %d bytes passed for an archive", length, len(whole))
		}
	}
	whole[len(whole)-1]++
	if err := extract(t.Context(), bytes.NewReader(whole), dest); err == nil {
		t.Error("a wrong checksum passed")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := extract(ctx, bytes.NewReader(whole), dest); !errors.Is(err, context.Canceled) {
		t.Errorf("with a cancelled context: %v", err)
	}
}

func TestMemoryDoesNotGrowWithSize(t *testing.T) {
	const size = 48 << 20
	packed := pack(t, size, strings.NewReader(strings.Repeat("0123456789abcdef", size/16)))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	check(t, extract(t.Context(), bytes.NewReader(packed), t.TempDir()))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4<<20 {
		t.Errorf("unpacking allocated %d bytes", allocated)
	}
}

func FuzzExtract(f *testing.F) {
	for _, headers := range leadingOut() {
		f.Add(rawTar(f, headers...))
	}
	f.Add(rawTar(f, file("a/b"), link("c", "a"), file("c/d")))
	f.Fuzz(func(t *testing.T, data []byte) {
		dest, untouched := neighbourhood(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second) // a sparse file may claim any size
		defer cancel()
		_ = stackOf(compressed(data), nil).ExtractInput(ctx, dest)
		untouched()
	})
}

// Changed bytes seldom keep a header's checksum, so this changes what the headers say.
func FuzzEntries(f *testing.F) {
	f.Add("a/b>..\nl>a/b/..\nl/x")
	f.Add("d/\nl>../mine\nl\n.")
	f.Fuzz(func(t *testing.T, listing string) {
		var data bytes.Buffer
		w := tar.NewWriter(&data)
		for line := range strings.SplitSeq(listing, "\n") {
			header := file(line)
			if name, target, isLink := strings.Cut(line, ">"); isLink {
				header = link(name, target)
			} else if strings.HasSuffix(line, "/") {
				header = &tar.Header{Typeflag: tar.TypeDir, Name: line}
			}
			if w.WriteHeader(header) == nil {
				_, _ = w.Write([]byte("new")[:header.Size])
			}
		}
		_ = w.Close()
		dest, untouched := neighbourhood(t)
		_ = stackOf(compressed(data.Bytes()), nil).ExtractInput(t.Context(), dest)
		untouched()
	})
}

// stackOf returns the stack of one archive, which can be read once.
func stackOf(packed io.Reader, times Times) Stack {
	open := func(context.Context, string) (io.ReadCloser, error) { return io.NopCloser(packed), nil }
	return Stack{Digests: []string{""}, Times: times, Open: open}
}

func extract(ctx context.Context, packed io.Reader, dir string) error {
	_, err := stackOf(packed, nil).Extract(ctx, dir)
	return err
}

func TestZerosBecomeHoles(t *testing.T) {
	content := "start" + strings.Repeat("\x00", 4<<20)
	dest := t.TempDir()
	check(t, extract(t.Context(), bytes.NewReader(pack(t, int64(len(content)), strings.NewReader(content))), dest))
	var stat syscall.Stat_t
	got, err := os.ReadFile(filepath.Join(dest, "a/tool"))
	check(t, errors.Join(err, syscall.Stat(filepath.Join(dest, "a/tool"), &stat)))
	if string(got) != content || stat.Blocks*512 > 1<<20 {
		t.Errorf("%d bytes take %d blocks", len(got), stat.Blocks)
	}
}
