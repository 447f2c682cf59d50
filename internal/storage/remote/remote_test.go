package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/storagetest"
	"github.com/stintml/stint/job"
)

// connect serves a new folder, after printing what a login script might.
func connect(t *testing.T) (client *Client, root string, far net.Conn) {
	root = t.TempDir()
	near, far := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		_, _ = io.WriteString(far, "Welcome!\nYour quota: 93%")
		_ = Serve(t.Context(), root, far, far)
	}()
	client = NewClient(near)
	t.Cleanup(func() {
		client.Close()
		<-served
	})
	return client, root, far
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStore(t *testing.T) {
	storagetest.Run(t, func(t *testing.T) storage.Store {
		client, _, _ := connect(t)
		return client
	})
}

func TestRun(t *testing.T) {
	t.Setenv("KEPT", "kept")
	t.Setenv("DROPPED", "dropped")
	client, root, _ := connect(t)
	var stdout, stderr bytes.Buffer
	code, err := client.Run(t.Context(), Command{
		Argv:    []string{"sh", "-c", `cat; echo "$1 $KEPT $DROPPED$ADDED $PWD" >&2; exit 7`, "sh", "$(a) 'b'"},
		Inherit: []string{"PATH", "KEPT"}, Env: []string{"ADDED=added"},
		Stdin: strings.NewReader("\x00\xff\r\n"), Stdout: &stdout, Stderr: &stderr,
	})
	if code != 7 || err != nil || stdout.String() != "\x00\xff\r\n" || stderr.String() != "$(a) 'b' kept added "+root+"\n" {
		t.Errorf("code %d, %v, stdout %q, stderr %q", code, err, &stdout, &stderr)
	}
	if _, err := client.Run(t.Context(), Command{Argv: []string{"no-such-program"}}); !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("a missing program: %v", err)
	}
}

func TestCancellingEndsTheCommand(t *testing.T) {
	client, root, _ := connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	started, stdout := io.Pipe()
	go func() {
		_, _ = started.Read(make([]byte, 100))
		cancel()
	}()
	_, err := client.Run(ctx, Command{Argv: []string{"sh", "-c", "trap ': >ended; exit' TERM; echo up; while :; do sleep 0.1; done"}, Stdout: stdout})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(filepath.Join(root, "ended")); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal("the command was not signalled")
		}
	}
}

func TestPipeTellsWhyItsCommandFailed(t *testing.T) {
	client, _, _ := connect(t)
	pipe := Pipe(client, Command{Argv: []string{"sh", "-c", "read -r line; echo $line; echo no room >&2; exit 3"}})
	defer pipe.Close()
	_, err := io.WriteString(pipe, "hello\n")
	must(t, err)
	if got, err := io.ReadAll(pipe); string(got) != "hello\n" || err == nil || !strings.Contains(err.Error(), "no room") {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestCutIsNeverTakenForTheEnd(t *testing.T) {
	client, root, far := connect(t)
	must(t, os.WriteFile(filepath.Join(root, "big"), make([]byte, 32<<20), 0o600))
	content, err := client.Open(t.Context(), "big", 0)
	must(t, err)
	changes, err := client.Changes(t.Context(), "quiet")
	must(t, err)
	source, feed := io.Pipe()
	written := make(chan error)
	go func() { written <- client.Put(t.Context(), "half", source) }()
	_, _ = feed.Write([]byte("half"))
	far.Close()
	<-changes
	_, readErr := io.Copy(io.Discard, content)
	feed.Close()
	_, statErr := client.Stat(t.Context(), "big")
	for _, err := range []error{readErr, <-written, statErr} {
		if !errors.Is(err, job.ErrUnavailable) || errors.Is(err, io.EOF) {
			t.Errorf("got %v, want it unavailable", err)
		}
	}
	if _, err := os.Stat(filepath.Join(root, "half")); err == nil || !client.Closed() {
		t.Errorf("half a file was kept (%v), or the client is open", err)
	}
}

func TestAnotherVersionIsRefused(t *testing.T) {
	client := NewClient(duplex{strings.NewReader(greeting + "2\n"), io.Discard, func() error { return nil }})
	if _, err := client.Stat(t.Context(), "f"); !errors.Is(err, job.ErrUnsupported) {
		t.Error(err)
	}
}

func TestFileOperations(t *testing.T) {
	client, root, _ := connect(t)
	ctx := t.Context()
	must(t, client.Create(ctx, "a/1/claim", []byte("first")))
	if err := client.Create(ctx, "a/1/claim", []byte("second")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second Create: %v", err)
	}
	must(t, client.WriteAt(ctx, "up/part", 0, strings.NewReader("0123"), 0o700))
	must(t, client.WriteAt(ctx, "up/part", 2, strings.NewReader("2345"), 0o700))
	must(t, client.Rename(ctx, "up/part", "a/2/tool"))
	must(t, os.Symlink("tool", filepath.Join(root, "a/2/link")))
	must(t, client.Rename(ctx, "a", "b"))
	files, err := client.ReadGlob(ctx, "b/*/claim", "b/2/t*", "b/none/*")
	must(t, err)
	if diff := cmp.Diff(map[string][]byte{"b/1/claim": []byte("first"), "b/2/tool": []byte("012345")}, files); diff != "" {
		t.Error(diff)
	}
	entries, err := client.List(ctx, "b/2")
	if err != nil || len(entries) != 2 || entries[0].Link != "tool" || entries[1].Mode != 0o700 {
		t.Errorf("the folder holds %+v, %v", entries, err)
	}
}

func TestTextThatIsNotUTF8(t *testing.T) {
	const name = "d\xff/100%41 \ufffd\xc3"
	client, _, _ := connect(t)
	must(t, client.Put(t.Context(), name, strings.NewReader("\xfe")))
	entries, listErr := client.List(t.Context(), "d\xff")
	files, globErr := client.ReadGlob(t.Context(), "d\xff/*")
	var stdout bytes.Buffer
	_, runErr := client.Run(t.Context(), Command{Argv: []string{"cat", name}, Stdout: &stdout})
	must(t, errors.Join(listErr, globErr, runErr))
	if len(entries) != 1 || entries[0].Name != name || string(files[name]) != "\xfe" || stdout.String() != "\xfe" {
		t.Errorf("listed %+v, read %q, printed %q", entries, files, &stdout)
	}
}

// These are the bytes that clients and agents of other releases rely on.
func TestVersion1OnTheWire(t *testing.T) {
	client, root, _ := connect(t)
	file := filepath.Join(root, "a\xff")
	must(t, errors.Join(os.WriteFile(file, []byte("hello"), 0o600), os.Chtimes(file, time.Time{}, time.Unix(1000, 0))))
	const stat = `{"name":"a%FF","size":5,"mode":384,"seconds":1000}`
	for _, exchange := range [][2]string{
		{`{"op":"stat","name":"a%FF"}`, "3" + stat + "\n5{}"},
		{`{"op":"list"}`, "3[" + stat + "]\n5{}"},
		{`{"op":"children"}`, `3["a%FF"]` + "\n5{}"},
		{`{"op":"readGlob","args":["a*"]}`, `3[{"name":"a%FF","data":"aGVsbG8="}]` + "\n5{}"},
		{`{"op":"open","name":"a%FF","offset":3}`, "23lo5{}"},
		{`{"op":"run","args":["sh","-c","printf $A >&2; exit 3"],"inherit":["PATH"],"env":["A=b"]}`, `4b5{"exitCode":3}`},
		{`{"op":"put","name":"d/b","mode":384}`, "5{}"},
		{`{"op":"writeAt","name":"d/b","offset":1,"mode":384}`, "5{}"},
		{`{"op":"rename","name":"d/b","to":"d/c"}`, "5{}"},
		{`{"op":"rename","name":"d","to":"e"}`, "5{}"},
		{`{"op":"create","name":"e/c"}`, `"kind":"exist"}`},
		{`{"op":"remove","name":"e"}`, "5{}"},
		{`{"op":"open","name":"e/c"}`, `"kind":"notExist"}`},
		{`{"op":"defragment"}`, `"kind":"unsupported"}`},
		{`{"op":"remove","name":"d","onlyIfEmpty":true}`, `"kind":"unsupported"}`},
	} {
		stream, err := client.session.OpenStream()
		must(t, err)
		f := newFramer(stream)
		answer := ""
		must(t, errors.Join(f.Send(1, []byte(exchange[0])), f.Send(5, nil)))
		for kind, data, err := f.read(); err == nil; kind, data, err = f.read() {
			answer += string(rune('0'+kind)) + string(data)
		}
		// These were added later, and differ from one run to the next.
		answer = regexp.MustCompile(`,"inode":\d+,"changed":\d+`).ReplaceAllString(answer, "")
		if stream.Close(); !strings.HasSuffix(answer, exchange[1]) {
			t.Errorf("%s got %s, want %s", exchange[0], answer, exchange[1])
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"op":"run","args":["a%FF","%"]}`))
	f.Add([]byte("\xff%41\ufffd"))
	f.Fuzz(func(t *testing.T, input []byte) {
		if _, err := parseRequest(input); err != nil && !errors.Is(err, job.ErrUnsupported) {
			t.Error(err)
		}
		encoded, err := json.Marshal(request{Name: exact(input)})
		must(t, err)
		if req, err := parseRequest(encoded); err != nil || req.Name != exact(input) {
			t.Errorf("%q came back as %q, %v", input, req.Name, err)
		}
	})
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte{byte(frameData), 0, 0, 0, 1, 'x'})
	f.Add([]byte{byte(frameEnd), 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, input []byte) {
		var again bytes.Buffer
		in := newFramer(bytes.NewBuffer(input))
		out := newFramer(&again)
		for {
			kind, data, err := in.read()
			if err != nil {
				break
			}
			must(t, out.Send(kind, data))
		}
		if !bytes.HasPrefix(input, again.Bytes()) {
			t.Errorf("%x was read as %x", input, again.Bytes())
		}
	})
}
