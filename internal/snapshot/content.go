package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/protocol/archive"
)

// openCost is how many bytes are read in the time that opening a file takes, and saveCost in that of saving its sum.
const (
	openCost = 20_000
	saveCost = 150
)

// hashFiles fills in every file's sum. It reports whether saving them is quicker than reading the same files a few more times.
func (s *Snapshot) hashFiles(ctx context.Context, known cache) (worthSaving bool, _ error) {
	group, ctx := errgroup.WithContext(ctx)
	meter := meter{ctx: ctx, report: s.opts.Progress}
	var unknown []*entry
	for i := range s.entries {
		e := &s.entries[i]
		if cached, ok := known.files[e.path]; ok && cached.stat == e.stat {
			e.sum = cached.sum
			e.kind = cached.kind
		} else if e.mode.IsRegular() {
			unknown = append(unknown, e)
			meter.total += e.stat.size
		}
	}
	var next atomic.Int64
	for range min(workers(), len(unknown)) {
		group.Go(func() error {
			buffer := make([]byte, 128<<10)
			var small bytes.Buffer
			for i := next.Add(1) - 1; i < int64(len(unknown)); i = next.Add(1) - 1 {
				if err := s.hashFile(unknown[i], &meter, buffer, &small); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return false, err
	}
	if len(unknown) > 0 {
		s.entries = slices.DeleteFunc(s.entries, func(e entry) bool { return e.path == "" })
	}
	return meter.total+openCost*int64(len(unknown)) > saveCost*int64(len(s.entries)), nil
}

// hashFile clears the path of a file that has gone since it was listed. The buffers are the worker's.
func (s *Snapshot) hashFile(e *entry, meter *meter, buffer []byte, small *bytes.Buffer) error {
	f, err := openForReading(filepath.Join(s.root, e.path))
	switch {
	case errors.Is(err, fs.ErrNotExist) && e.path != archive.Self:
		e.path = ""
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: make it readable, or leave it out", err)
	case err != nil:
		return err
	}
	defer f.Close()
	hash := sha256.New()
	to := io.MultiWriter(hash, meter)
	small.Reset()
	if e.stat.size <= largestCredential {
		to = io.MultiWriter(to, small)
	}
	e.stat.size, err = io.CopyBuffer(to, io.LimitReader(f, e.stat.size), buffer)
	if err != nil {
		return err
	}
	e.kind = kindOf(small.Bytes())
	if s.opts.HoldsSecret != nil && s.opts.HoldsSecret(small.Bytes()) {
		e.kind = credential
	}
	hash.Sum(e.sum[:0])
	return meter.ctx.Err()
}

// digest covers names, modes and content, but not times.
func digest(entries []entry) string {
	hash := sha256.New()
	record := []byte("stint snapshot 1\x00")
	for i := range entries {
		e := &entries[i]
		record = append(append(record, e.path...), 0)
		record = append(append(record, e.link...), 0)
		record = binary.LittleEndian.AppendUint32(record, uint32(e.mode))
		record = append(record, e.sum[:]...)
		if len(record) > 8<<10 {
			hash.Write(record)
			record = record[:0]
		}
	}
	hash.Write(record)
	return hex.EncodeToString(hash.Sum(nil))
}

// meter counts the bytes that are read, and stops the reading with its context.
type meter struct {
	ctx         context.Context
	report      func(done, total int64)
	mu          sync.Mutex
	done, total int64
}

func (m *meter) Write(p []byte) (int, error) {
	if m.report != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.done += int64(len(p))
		m.report(m.done, m.total)
	}
	return len(p), m.ctx.Err()
}
