package jobdir

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	id      = "job"
	replica = "main-0"
)

var dir = Replica(id, 1, replica)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// plainStore hides all but the Store, as a bucket does.
type plainStore struct{ storage.Store }

func TestFollowShowsOutputAtOnceAndEndsWithTheRecord(t *testing.T) {
	for name, wrap := range map[string]func(*storage.Dir) storage.Store{
		"signalled": func(d *storage.Dir) storage.Store { return d },
		"polled":    func(d *storage.Dir) storage.Store { return plainStore{d} },
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			store := storage.NewDir(root)
			seen := make(chan string)
			go func() {
				defer close(seen)
				for chunk, err := range (Reader{Store: wrap(store)}).ReadLog(t.Context(), id, driver.LogRequest{Attempt: 1, Replica: replica, Follow: true}) {
					if err != nil || time.Since(chunk.Time).Abs() > time.Minute {
						t.Errorf("chunk of %v: %v", chunk.Time, err)
					}
					seen <- string(chunk.Data)
				}
			}()
			w, err := NewLogWriter(root, dir)
			check(t, err)
			defer w.Close()
			for _, text := range []string{"no newline", "\r\xff\n"} {
				_, err := io.WriteString(w, text)
				if got := <-seen; got != text || err != nil {
					t.Fatalf("read %q, want %q (%v)", got, text, err)
				}
			}
			_, _ = io.WriteString(w, "last")
			check(t, WriteRecord(t.Context(), store, &Record{Job: id, Attempt: 1, Replica: job.Replica{Name: replica, State: job.Failed}, LogSize: w.Size()}))
			if got := <-seen; got != "last" {
				t.Errorf("read %q", got)
			}
			if got, more := <-seen; more {
				t.Errorf("read %q after the end", got)
			}
		})
	}
}

func TestFollowEndsWhenTheBackendSaysSo(t *testing.T) {
	store := storage.NewDir(t.TempDir())
	watch := func(ctx context.Context, _ string) iter.Seq2[*job.Status, error] {
		return func(yield func(*job.Status, error) bool) {
			if yield(&job.Status{State: job.Running, Attempt: 1}, nil) {
				err := store.Put(ctx, path.Join(dir, LogFile), strings.NewReader("dying words"))
				yield(&job.Status{State: job.Starting, Attempt: 2}, err)
			}
		}
	}
	var got bytes.Buffer
	for chunk, err := range (Reader{Store: store, AwaitEnd: AwaitEndBy(watch)}).ReadLog(t.Context(), id, driver.LogRequest{Attempt: 1, Replica: replica, Follow: true}) {
		check(t, err)
		got.Write(chunk.Data)
	}
	if got.String() != "dying words" {
		t.Errorf("read %q", &got)
	}

	broken := errors.New("the backend is away")
	var last error
	reader := Reader{Store: store, AwaitEnd: func(context.Context, string, int) error { return broken }}
	for _, last = range reader.ReadLog(t.Context(), id, driver.LogRequest{Attempt: 2, Replica: replica, Follow: true}) {
	}
	if !errors.Is(last, broken) {
		t.Errorf("it ended with %v", last)
	}
}

func TestOffsetsAndTimesInALongLog(t *testing.T) {
	const marks, stretch = 100_000, 10
	store := storage.NewDir(t.TempDir())
	var times []byte
	for i := range uint64(marks) {
		times = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(times, i*stretch), i*uint64(time.Second))
	}
	check(t, store.Put(t.Context(), path.Join(dir, LogTimesFile), bytes.NewReader(times)))
	check(t, store.Put(t.Context(), path.Join(dir, LogFile), strings.NewReader(strings.Repeat("0123456789", marks))))
	for offset, start := range map[int64]int64{0: 0, 500_003: 500_003, -25: marks*stretch - 25, -1 << 40: 0, marks * stretch: marks * stretch} {
		next := start
		for chunk, err := range (Reader{Store: store}).ReadLog(t.Context(), id, driver.LogRequest{Attempt: 1, Replica: replica, Offset: offset}) {
			if err != nil || chunk.Offset != next || chunk.Time.Unix() != next/stretch || chunk.Data[0] != byte('0'+next%stretch) {
				t.Fatalf("from %d: at %d came %+v, %v", offset, next, chunk, err)
			}
			next += int64(len(chunk.Data))
		}
		if next != marks*stretch {
			t.Errorf("from %d it ended at %d", offset, next)
		}
	}
}

func FuzzDamagedTimesLoseNoOutput(f *testing.F) {
	f.Add([]byte("short"))
	f.Add(bytes.Repeat([]byte{0xff}, 2*markSize))
	f.Add(append(binary.BigEndian.AppendUint64(nil, 7), make([]byte, 8+markSize)...))
	f.Fuzz(func(t *testing.T, times []byte) {
		const log = "the whole of the output"
		store := storage.NewDir(t.TempDir())
		check(t, store.Put(t.Context(), path.Join(dir, LogTimesFile), bytes.NewReader(times)))
		check(t, store.Put(t.Context(), path.Join(dir, LogFile), strings.NewReader(log)))
		var got bytes.Buffer
		for chunk, err := range (Reader{Store: store}).ReadLog(t.Context(), id, driver.LogRequest{Attempt: 1, Replica: replica}) {
			check(t, err)
			got.Write(chunk.Data)
		}
		if got.String() != log {
			t.Errorf("read %q", &got)
		}
	})
}
