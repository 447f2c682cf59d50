package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/sparse"
)

func TestEachFileOfARequestHasItsOwnOutcome(t *testing.T) {
	client, root, _ := connect(t)
	outside := filepath.Join(t.TempDir(), "secret")
	must(t, errors.Join(
		client.Put(t.Context(), "d/a\xff", strings.NewReader("first")), client.Put(t.Context(), "d/z", strings.NewReader("la\x00st")),
		os.WriteFile(outside, []byte("hush"), 0o600), os.Symlink(outside, filepath.Join(root, "d/out")), os.Symlink("d", filepath.Join(root, "in"))))
	var reading sync.WaitGroup
	for name, want := range map[string]string{"d/a\xff": "rst", "d/missing": "", "d/out": "", "../secret": "", "d": "", "in/z": "\x00st"} {
		for _, size := range []int64{5, 2 * storage.SmallFile} {
			reading.Go(func() {
				var got []byte
				content, err := client.OpenCopy(t.Context(), name, 2, size)
				if err == nil {
					defer content.Close()
					got, err = io.ReadAll(content)
				}
				if string(got) != want || (err != nil) != (want == "") || name == "d/missing" && !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("%q gave %q, %v", name, got, err)
				}
			})
		}
	}
	reading.Wait()
}

// oldServer hides opCopy from the server, which then answers as one that does not know it.
type oldServer struct{ net.Conn }

func (s oldServer) Write(p []byte) (int, error) {
	return s.Conn.Write(bytes.ReplaceAll(p, []byte(`"op":"copy"`), []byte(`"op":"what"`)))
}

func TestAnAgentThatCannotCopyStillSendsFiles(t *testing.T) {
	root := t.TempDir()
	must(t, os.WriteFile(filepath.Join(root, "a"), []byte("hello"), 0o600))
	for _, size := range []int64{5, 2 * storage.SmallFile} {
		near, far := net.Pipe()
		go func() { _ = Serve(t.Context(), root, far, far) }()
		client := NewClient(oldServer{near})
		defer client.Close()
		content, err := client.OpenCopy(t.Context(), "a", 1, size)
		must(t, err)
		if got, err := io.ReadAll(content); string(got) != "ello" || err != nil || !client.cannotCopy.Load() {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestADamagedUploadDoesNotGetItsName(t *testing.T) {
	client, _, _ := connect(t)
	content := strings.Repeat("weights ", 100_000)
	var sum sparse.Sum
	_, _ = sum.Write([]byte(content))
	for stored, want := range map[string]string{"W" + content[1:]: "[]", content[:99]: "[]", content: "[bundle]"} {
		var taken int64
		must(t, client.Remove(t.Context(), "d"))
		must(t, client.WriteAt(t.Context(), "d/part", 0, Watched(strings.NewReader(stored), func(size int64) { taken = size }), 0o600))
		err := client.Commit(t.Context(), "d/part", "d/bundle", int64(len(content)), sum)
		if names, _ := client.Children(t.Context(), "d"); fmt.Sprint(names) != want || (err == nil) != (stored == content) {
			t.Errorf("the folder holds %v after %v", names, err)
		}
		if rest := int64(len(stored)) - taken; rest < 0 || rest > maxData {
			t.Errorf("%d of %d bytes were reported as taken", taken, len(stored))
		}
	}
}

func FuzzCopyFrame(f *testing.F) {
	f.Add(byte(frameHole), []byte("\xff\x00\x00\x00\x00\x00\x00\x00"))
	f.Add(byte(frameFileEnd), []byte(`{"sum":7,"error":"gone","kind":"notExist"}`))
	f.Fuzz(func(t *testing.T, kind byte, frame []byte) {
		data, hole, summary, _ := parseCopyFrame(kind, frame)
		if hole < 0 || hole > 0 && len(data) > 0 || summary != nil && kind != frameFileEnd {
			t.Errorf("got %q, %d, %v", data, hole, summary)
		}
	})
}

func FuzzCopyRequest(f *testing.F) {
	f.Add([]byte(`{"op":"copy","files":[{"rest":"in/a"},{"shared":3,"rest":"../../secret","offset":1,"limit":-1},{"shared":99}]}`))
	outer := f.TempDir()
	m := NewLocal(filepath.Join(outer, "root"))
	if err := errors.Join(m.Put(f.Context(), "in/a", strings.NewReader("a")), os.WriteFile(filepath.Join(outer, "secret"), []byte("\x01hush"), 0o600)); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var answer bytes.Buffer
		req, _ := parseRequest(input)
		_ = sendCopies(t.Context(), m, req, strings.NewReader(""), &answer)
		if bytes.Contains(answer.Bytes(), []byte("\x01hush")) {
			t.Errorf("the answer is %q", &answer)
		}
	})
}
