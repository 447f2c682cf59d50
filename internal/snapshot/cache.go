package snapshot

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// cacheMagic holds the version. A cache of any other is rebuilt, which loses nothing.
	cacheMagic    = "stint stat cache 3\n"
	cacheSuffix   = ".stat"
	cacheLifetime = 30 * 24 * time.Hour
)

// cache remembers the sums of one folder's files, and what git said of it.
type cache struct {
	files map[string]cachedFile
	git   gitAnswers
}

type cachedFile struct {
	stat fileStat
	sum  [sha256.Size]byte
	kind kind
}

func cachePath(cacheDir, root string, isInput bool) string {
	if cacheDir == "" {
		return ""
	}
	return filepath.Join(cacheDir, fmt.Sprintf("%.16x%s", sha256.Sum256(fmt.Append(nil, root, isInput)), cacheSuffix))
}

// settled reports whether a later write is sure to change the file's times. One
// within the same tick of the file system's clock would not.
func (s fileStat) settled(scanStart time.Time) bool {
	tick := 50 * time.Millisecond
	if s.changed%int64(10*time.Millisecond) == 0 {
		tick = 2 * time.Second
	}
	return s.changed < scanStart.Add(-tick).UnixNano()
}

// decodeCache returns an empty cache for one that is damaged.
func decodeCache(data []byte) cache {
	const (
		headerSize = len(cacheMagic) + 2*sha256.Size + 1
		recordSize = 4*8 + sha256.Size + 1 + 2
	)
	order := binary.LittleEndian
	end := len(data) - 4
	if end < headerSize || string(data[:len(cacheMagic)]) != cacheMagic || crc32.ChecksumIEEE(data[:end]) != order.Uint32(data[end:]) {
		return cache{}
	}
	c := cache{
		files: make(map[string]cachedFile, end/(recordSize+16)),
		git: gitAnswers{
			state:      [sha256.Size]byte(data[len(cacheMagic):]),
			repository: [sha256.Size]byte(data[len(cacheMagic)+sha256.Size:]),
			dirty:      data[headerSize-1] != 0,
		},
	}
	for rest := data[headerSize:end]; len(rest) > 0; {
		if len(rest) < recordSize {
			return cache{}
		}
		next := recordSize + int(order.Uint16(rest[recordSize-2:]))
		if next > len(rest) {
			return cache{}
		}
		c.files[string(rest[recordSize:next])] = cachedFile{
			stat: fileStat{int64(order.Uint64(rest)), int64(order.Uint64(rest[8:])), int64(order.Uint64(rest[16:])), order.Uint64(rest[24:])},
			sum:  [sha256.Size]byte(rest[32:]),
			kind: kind(rest[recordSize-3]),
		}
		rest = rest[next:]
	}
	return c
}

func encodeCache(git gitAnswers, entries []entry, scanStart time.Time) []byte {
	order := binary.LittleEndian
	data := slices.Concat([]byte(cacheMagic), git.state[:], git.repository[:], []byte{0})
	if git.dirty {
		data[len(data)-1] = 1
	}
	for i := range entries {
		e := &entries[i]
		if !e.mode.IsRegular() || !e.stat.settled(scanStart) {
			continue
		}
		for _, field := range []uint64{uint64(e.stat.size), uint64(e.stat.modified), uint64(e.stat.changed), e.stat.inode} {
			data = order.AppendUint64(data, field)
		}
		data = append(data, e.sum[:]...)
		data = append(data, byte(e.kind))
		data = order.AppendUint16(data, uint16(len(e.path)))
		data = append(data, e.path...)
	}
	return order.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// saveCache may fail: the next scan is then slower, but still correct.
func saveCache(path string, data []byte) {
	dir := filepath.Dir(path)
	if _, err := os.Lstat(path); err != nil {
		_ = os.MkdirAll(dir, 0o700)
		removeOldCaches(dir)
	}
	f, err := os.CreateTemp(dir, "*"+cacheSuffix)
	if err != nil {
		return
	}
	_, err = f.Write(data)
	if f.Close() != nil || err != nil || os.Rename(f.Name(), path) != nil {
		_ = os.Remove(f.Name())
	}
}

func removeOldCaches(dir string) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), cacheSuffix) {
			continue
		}
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > cacheLifetime {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
}
