package archive

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// Times lists when each file and folder of an archive was last changed, in the archive's order. It is stored separately,
// because an archive is stored once for each content and has the times of the first job that sent it.
//
// Each time is a varint: the difference in nanoseconds from the one before.
type Times []byte

// EncodeTimes takes nanoseconds since 1970.
func EncodeTimes(times []int64) (encoded Times) {
	var last int64
	for _, t := range times {
		encoded = binary.AppendVarint(encoded, t-last)
		last = t
	}
	return encoded
}

// timeReader hands out [Times] one by one.
type timeReader struct {
	rest Times
	last int64
}

// next returns the next time, or fallback if there is none.
func (r *timeReader) next(fallback time.Time) time.Time {
	difference, size := binary.Varint(r.rest)
	if size <= 0 {
		return fallback
	}
	r.rest = r.rest[size:]
	r.last += difference
	return time.Unix(0, r.last)
}

// Timetable holds the [Times] of each of a job's archives, by its place in the
// working directory, which for the code is [Self]. It is packed as an archive itself.
type Timetable map[string]Times

// Digest identifies the content.
func (t Timetable) Digest() string {
	hash := sha256.New()
	fmt.Fprint(hash, "stint times 1\x00")
	for _, name := range slices.Sorted(maps.Keys(t)) {
		fmt.Fprintf(hash, "%s\x00%d\x00", name, len(t[name]))
		hash.Write(t[name])
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// Pack writes the archive.
func (t Timetable) Pack(_ context.Context, w io.Writer) error {
	out, err := NewWriter(w)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if err := out.File(name, 0o644, time.Time{}, int64(len(t[name])), bytes.NewReader(t[name])); err != nil {
			return err
		}
	}
	return out.Close()
}

// ReadTimes returns what a packed [Timetable] holds under name, which may be nothing.
func ReadTimes(ctx context.Context, r io.Reader, name string) (times Times, _ error) {
	err := readArchive(ctx, r, func(table *tar.Reader) error {
		for {
			header, err := table.Next()
			if err == nil && header.Typeflag == tar.TypeReg && header.Name == name {
				times, err = io.ReadAll(io.LimitReader(table, MaxEntries*binary.MaxVarintLen64))
			}
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return damaged(err)
			}
		}
	})
	return times, err
}
