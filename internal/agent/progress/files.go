package progress

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// File is a regular file that the job wrote.
type File struct {
	// Name is its path in the job's folder, or in the checkpoint folder if Checkpoint is set.
	Name       string
	Checkpoint bool
	// Path is where it is on this machine.
	Path string
	// ModTime is in nanoseconds since 1970.
	ModTime int64
}

// key tells the two folders apart, by a slash before the names in the checkpoint folder.
func (f File) key() string {
	if f.Checkpoint {
		return "/" + f.Name
	}
	return f.Name
}

// digest samples a large file, since there are only seconds left before the limit. It is empty if the file cannot be read.
func (f File) digest() string {
	const blocks, blockSize = 16, 16 << 10
	file, err := os.Open(f.Path)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	hash := sha256.New()
	// The saves of two stages may be alike. Those of two runs, in folders or under numbers of their own, are the same save.
	fmt.Fprintln(hash, number().ReplaceAllString(withoutRun(path.Base(f.Name)), "#"), info.Size())
	// The last block is the file's end, where PyTorch's format has a checksum of each tensor.
	last := max(info.Size()-blockSize, 0)
	for i := range int64(blocks) {
		if _, err := io.Copy(hash, io.NewSectionReader(file, last*i/(blocks-1), blockSize)); err != nil {
			return ""
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// walkTime limits the search of a user's own folder, which may hold a whole data set.
const walkTime = 5 * time.Second

// WrittenSince lists the files below dir that were written after a time. It is for a job that runs
// in place, of whose folder stint keeps no list. It goes level by level, so that depth is what it gives up.
func WrittenSince(ctx context.Context, dir string, since time.Time) []File {
	ctx, cancel := context.WithTimeout(ctx, walkTime)
	defer cancel()
	var files []File
	for folders := []string{"."}; len(folders) > 0 && ctx.Err() == nil; folders = folders[1:] {
		entries, _ := os.ReadDir(filepath.Join(dir, folders[0])) // what cannot be read shows nothing
		for _, entry := range entries {
			name := filepath.Join(folders[0], entry.Name())
			switch {
			case ctx.Err() != nil, strings.HasPrefix(entry.Name(), "."), entry.Name() == "site-packages":
			case entry.IsDir():
				folders = append(folders, name)
			case entry.Type()&fs.ModeType == 0:
				if info, err := entry.Info(); err == nil && info.ModTime().After(since) {
					files = append(files, File{Name: name, Path: filepath.Join(dir, name), ModTime: info.ModTime().UnixNano()})
				}
			}
		}
	}
	return files
}
