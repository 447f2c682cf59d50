package storage

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/stintml/stint/internal/storage/sparse"
)

// SmallFile is the size up to which a file costs more in waiting for it than in moving it.
const SmallFile = 256 << 10

// How many small files may be on their way at once.
const (
	ParallelOnDisk = 8
	// ParallelInBucket is also the number of connections.
	ParallelInBucket = 64
	// ParallelInPipe is high because those files share a few requests.
	ParallelInPipe = 1024
)

// Parallel returns how many small files should be read from a store at once, so that its round trips do not limit the speed.
func Parallel(store Store) int {
	if far, ok := store.(interface{ Parallel() int }); ok {
		return far.Parallel()
	}
	return ParallelOnDisk
}

// Copier is a Store on another machine that has a better way than Open to send a whole file.
type Copier interface {
	// OpenCopy is Open for a file that was listed with size. The content may be [Checked].
	OpenCopy(ctx context.Context, name string, offset, size int64) (io.ReadCloser, error)
}

// Checked is content whose holes are not sent, and which ends with what is needed to check it.
type Checked interface {
	// SendTo takes the place of Read.
	SendTo(sink sparse.Sink) (Summary, error)
}

// Summary describes a file that has been read to its end.
type Summary struct {
	// Sum covers all of the file, also what lies before the offset at which it was opened.
	Sum sparse.Sum `json:"sum,omitempty"`
	// Changed means that something wrote to the file while it was read.
	Changed bool `json:"changed,omitempty"`
}

// ForCopy returns store with [Copier.OpenCopy] as its Open, if it has that. size is that of the file to be opened.
func ForCopy(store Store, size int64) Store {
	if copier, ok := store.(Copier); ok {
		return forCopy{store, copier, size}
	}
	return store
}

type forCopy struct {
	Store
	copier Copier
	size   int64
}

func (s forCopy) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	return s.copier.OpenCopy(ctx, name, offset, s.size)
}

// WasWritten reports whether an open file has been written to since it was described as before.
func WasWritten(file *os.File, before fs.FileInfo) bool {
	after, err := file.Stat()
	return err != nil || after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime())
}

// Opener opens many files of a Dir, one after another. It keeps the last one's folder open, since the next is likely to be there too.
type Opener struct {
	Dir    *Dir
	name   string
	folder *os.Root
}

// Open is [Dir.Open] from the start of the file.
func (o *Opener) Open(ctx context.Context, name string) (*os.File, fs.FileInfo, error) {
	if err := CheckName(name); err != nil {
		return nil, nil, err
	}
	if dir := path.Dir(name); dir != o.name {
		o.Close()
		o.name = dir
		_ = o.Dir.with(ctx, dir, func(root *os.Root, dir string) (err error) {
			o.folder, err = root.OpenRoot(dir + "/.")
			return err
		})
	}
	if o.folder != nil {
		if file, info, err := openRegular(o.folder, path.Base(name)); err == nil {
			return file, info, nil
		}
	}
	// The long way follows links, mends permissions and gives the right error.
	content, err := o.Dir.Open(ctx, name, 0)
	if err != nil {
		return nil, nil, err
	}
	file := content.(*os.File)
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// Close releases the folder.
func (o *Opener) Close() {
	if o.folder != nil {
		o.folder.Close()
		o.folder = nil
	}
}
