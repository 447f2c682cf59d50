package sparse

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func create(t *testing.T) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestEachWayOfCopyingKeepsTheHoles(t *testing.T) {
	const size = 16 << 20
	want := make([]byte, size)
	original := create(t)
	for _, offset := range []int64{5, 3<<20 - 2, 9 << 20} {
		copy(want[offset:], "weights")
		if _, err := original.WriteAt([]byte("weights"), offset); err != nil {
			t.Fatal(err)
		}
	}
	if err := original.Truncate(size); err != nil {
		t.Fatal(err)
	}
	for name, fill := range map[string]func(*Writer) error{
		"read":      func(w *Writer) error { return Read(t.Context(), w, original, 0, math.MaxInt64, make([]byte, 10_000)) },
		"in kernel": func(w *Writer) error { return w.CopyFrom(t.Context(), original, math.MaxInt64, func() {}) },
		"as zeros": func(w *Writer) error {
			_, err := w.Write(want)
			return err
		},
	} {
		file := create(t)
		w := NewWriter(file, 0)
		err := errors.Join(fill(w), w.Flush())
		got, _ := os.ReadFile(file.Name())
		info, _ := file.Stat()
		if used := info.Sys().(*syscall.Stat_t).Blocks * 512; err != nil || !bytes.Equal(got, want) || used > size/8 {
			t.Errorf("%s: %d bytes take %d, and are right: %v, %v", name, len(got), used, bytes.Equal(got, want), err)
		}
	}
}

func FuzzASkipSumsLikeZeros(f *testing.F) {
	f.Add([]byte("weights"), uint32(70_001))
	f.Add([]byte{}, uint32(1))
	f.Fuzz(func(t *testing.T, data []byte, hole uint32) {
		hole %= 1 << 20
		var sum Sum
		_, _ = sum.Write(data)
		_ = sum.Skip(int64(hole))
		_, _ = sum.Write(data)
		whole := bytes.Join([][]byte{data, data}, make([]byte, hole))
		if want := crc32.Checksum(whole, crc32.MakeTable(crc32.Castagnoli)); uint32(sum) != want {
			t.Errorf("got %x, want %x", sum, want)
		}
	})
}
