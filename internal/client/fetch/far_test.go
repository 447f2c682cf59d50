package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// farJob is an ended job whose folder is served through a pipe, as it is through ssh or exec.
type farJob struct {
	endedJob
	t         *testing.T
	root, dir string
	// isLocal reads the folder directly.
	isLocal bool
	// onSend is given what the server is about to send, and how much it has sent before. An error cuts the pipe.
	onSend func(data []byte, before int64) error
	// onBytes is called as files arrive.
	onBytes     func()
	sent, asked atomic.Int64

	mu          sync.Mutex
	client      *remote.Client
	connections int
}

func newFarJob(t *testing.T) *farJob {
	return &farJob{t: t, root: t.TempDir(), dir: t.TempDir(), onSend: func([]byte, int64) error { return nil }, onBytes: func() {}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (j *farJob) write(name string, size int) {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Int()), byte(rand.Int())}).Read(data)
	file := filepath.Join(j.root, name)
	must(j.t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, data, 0o600)))
}

type farEnd struct {
	net.Conn
	job *farJob
}

func (e farEnd) Read(p []byte) (int, error) {
	n, err := e.Conn.Read(p)
	e.job.asked.Add(int64(bytes.Count(p[:n], []byte(`"op":`))))
	return n, err
}

func (e farEnd) Write(data []byte) (int, error) {
	data = bytes.Clone(data)
	if err := e.job.onSend(data, e.job.sent.Add(int64(len(data)))-int64(len(data))); err != nil {
		e.Close()
	}
	return e.Conn.Write(data)
}

func (j *farJob) Open(ctx context.Context, file job.File, offset int64) (io.ReadCloser, error) {
	if j.isLocal {
		return storage.NewDir(j.root).Open(ctx, file.Key, offset)
	}
	j.mu.Lock()
	if j.client == nil || j.client.Closed() {
		near, far := net.Pipe()
		go func() { _ = remote.Serve(j.t.Context(), j.root, farEnd{far, j}, farEnd{far, j}) }()
		j.client = remote.NewClient(near)
		j.connections++
		j.t.Cleanup(func() { far.Close() })
	}
	client := j.client
	j.mu.Unlock()
	return client.OpenCopy(ctx, file.Key, offset, file.Size)
}

// at returns an onSend that calls do once, for the first large piece after so many bytes.
func at(offset int64, do func(data []byte) error) func([]byte, int64) error {
	var done atomic.Bool
	return func(data []byte, before int64) error {
		if before < offset || len(data) < 1000 || done.Swap(true) {
			return nil
		}
		return do(data)
	}
}

func cut([]byte) error { return io.ErrClosedPipe }

func (j *farJob) list() (files []job.File) {
	entries, err := storage.NewDir(j.root).List(j.t.Context(), ".")
	must(j.t, err)
	for _, e := range entries {
		files = append(files, job.File{Path: e.Name, Key: e.Name, Size: e.Size, Mode: e.Mode, ModTime: e.ModTime})
	}
	return files
}

func (j *farJob) pull(ctx context.Context, files []job.File) error {
	folder, err := Open(ctx, j.dir, Options{RecordsDir: j.t.TempDir(), Parallel: 200, OnBytes: func(done, _ int64) {
		if done > 0 {
			j.onBytes()
		}
	}})
	must(j.t, err)
	defer folder.Close()
	_, err = folder.Fill(ctx, j, files)
	return err
}

// named checks that every file with a name of its own is right, and counts those and the parts.
func (j *farJob) named() (files, parts int) {
	j.t.Helper()
	must(j.t, fs.WalkDir(os.DirFS(j.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if strings.HasSuffix(name, ".part") {
			parts++
			return nil
		}
		files++
		got, _ := os.ReadFile(filepath.Join(j.dir, name))
		if want, err := os.ReadFile(filepath.Join(j.root, name)); err != nil || !bytes.Equal(got, want) {
			j.t.Errorf("%s is wrong: it has %d bytes of %d", name, len(got), len(want))
		}
		return nil
	}))
	return files, parts
}

func (j *farJob) pullAll() {
	j.t.Helper()
	listed := j.list()
	must(j.t, j.pull(j.t.Context(), listed))
	if files, parts := j.named(); files != len(listed) || parts > 0 {
		j.t.Errorf("%d of %d files arrived, and %d parts are left", files, len(listed), parts)
	}
}

func TestSmallFilesShareRequestsAndResumeAfterACut(t *testing.T) {
	const count, size = 600, 2000
	j := newFarJob(t)
	for i := range count {
		j.write(fmt.Sprintf("%d/%d", i%7, i), size)
	}
	j.onSend = at(count*size*3/4, cut)
	j.pullAll()
	if j.connections != 2 || j.sent.Load() > count*size*3/2 || j.asked.Load() >= count {
		t.Errorf("%d connections carried %d requests and %d bytes", j.connections, j.asked.Load(), j.sent.Load())
	}
}

const large = 12 << 20

func TestALargeFileResumesAfterACut(t *testing.T) {
	j := newFarJob(t)
	j.write("model", large)
	j.onSend = at(large*3/4, cut)
	j.pullAll()
	if j.connections != 2 || j.sent.Load() > large+1<<20 {
		t.Errorf("%d connections carried %d bytes", j.connections, j.sent.Load())
	}
}

// interrupt stops a pull once some of the job's one file has arrived, and returns the part file.
func (j *farJob) interrupt() string {
	ctx, cancel := context.WithCancel(j.t.Context())
	defer cancel()
	j.onBytes = cancel
	err := j.pull(ctx, j.list())
	j.onBytes = func() {}
	if files, parts := j.named(); !errors.Is(err, context.Canceled) || files != 0 || parts != 1 {
		j.t.Fatalf("an interrupted pull left %d files and %d parts, and gave %v", files, parts, err)
	}
	parts, _ := filepath.Glob(filepath.Join(j.dir, partPattern))
	return parts[0]
}

func overwrite(name string, offset int64) error {
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt([]byte("something else"), offset)
	return err
}

func TestDamageToAnEarlierPullsPartIsNoticed(t *testing.T) {
	for _, isLocal := range []bool{false, true} {
		j := newFarJob(t)
		j.write("model", large)
		part := j.interrupt()
		j.isLocal = isLocal
		must(t, overwrite(part, 100))
		j.pullAll()
	}
}

func damage(data []byte) error {
	data[900] ^= 1
	return nil
}

func TestDamageOnTheWayIsNoticed(t *testing.T) {
	for _, size := range []int{5000, 1 << 20} {
		j := newFarJob(t)
		j.write("model", size)
		j.onSend = at(0, damage)
		j.pullAll()
	}
	j := newFarJob(t)
	j.write("model", 5000)
	j.onSend = func(data []byte, _ int64) error { return at(0, damage)(data, 0) }
	err := j.pull(t.Context(), j.list())
	if files, parts := j.named(); !errors.Is(err, errMismatch) || files+parts > 0 {
		t.Errorf("damage each time left %d files and %d parts, and gave %v", files, parts, err)
	}
}

func TestAFileThatChangesDuringThePullIsReadAgain(t *testing.T) {
	j := newFarJob(t)
	j.write("model", large)
	model := filepath.Join(j.root, "model")
	j.onSend = at(1<<20, func([]byte) error { return overwrite(model, 100) })
	j.pullAll()

	// One that has grown since it was listed is not cut to its old size.
	j = newFarJob(t)
	j.write("log", 100)
	listed := j.list()
	j.write("log", 2*storage.SmallFile)
	must(t, j.pull(t.Context(), listed))
	if files, _ := j.named(); files != 1 {
		t.Error("it did not arrive")
	}
}

func TestHolesAreNeitherSentNorWritten(t *testing.T) {
	for _, isLocal := range []bool{false, true} {
		j := newFarJob(t)
		j.isLocal = isLocal
		j.write("table", 100)
		table := filepath.Join(j.root, "table")
		must(t, errors.Join(overwrite(table, large/2), os.Truncate(table, large)))
		j.pullAll()
		info, err := os.Stat(filepath.Join(j.dir, "table"))
		must(t, err)
		if used := info.Sys().(*syscall.Stat_t).Blocks * 512; used > large/8 || j.sent.Load() > large/8 {
			t.Errorf("%d bytes were sent, and the copy takes %d", j.sent.Load(), used)
		}
	}
}

// lostJob cannot be reached, and then refuses the login.
type lostJob struct {
	endedJob
	opened  atomic.Int64
	waiting sync.WaitGroup
}

func (j *lostJob) Open(context.Context, job.File, int64) (io.ReadCloser, error) {
	if j.opened.Add(1) > 100 {
		return nil, job.ErrForbidden
	}
	j.waiting.Done()
	j.waiting.Wait()
	return nil, job.ErrUnavailable
}

func TestAfterACutOneFileTriesForAll(t *testing.T) {
	folder, err := Open(t.Context(), t.TempDir(), Options{RecordsDir: t.TempDir(), Parallel: 100, OnBytes: func(int64, int64) {}})
	must(t, err)
	defer folder.Close()
	var files []job.File
	for i := range 100 {
		files = append(files, job.File{Path: fmt.Sprint(i), Size: 1})
	}
	j := &lostJob{}
	j.waiting.Add(100)
	if _, err := folder.Fill(t.Context(), j, files); !errors.Is(err, job.ErrForbidden) || j.opened.Load() != 101 {
		t.Errorf("got %v after %d tries", err, j.opened.Load())
	}
}
