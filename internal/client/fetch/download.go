package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// part is a download that does not have its name yet.
type part struct {
	name string
	size int64
	// replaces is what had that name when the download began.
	replaces stamp
}

const partPattern = ".stint-????????????????.part"

// errGone marks a file that the job no longer has.
var errGone = errors.New("gone")

// download writes to a part file named for this version of the file, so that a later pull can go on with it.
func (f *Folder) download(ctx context.Context, file job.File) (name string, size int64, err error) {
	version := sha256.Sum256(fmt.Append(nil, file.Path, file.Key, file.Size, file.ModTime.UnixNano()))
	name = fmt.Sprintf(".stint-%x.part", version[:8])
	f.parts.Store(name, true)
	out, err := f.root.OpenFile(name, os.O_WRONLY|os.O_CREATE, file.Mode.Perm()|0o600)
	if err != nil {
		return "", 0, err
	}
	defer out.Close()
	offset, err := out.Seek(0, io.SeekEnd)
	if err != nil {
		return "", 0, err
	}
	f.OnBytes(offset)
	limit := file.Size
	if f.source.Running() {
		// The job may have put a longer file in its place. One that grows faster than it is read has no end.
		limit = 2*file.Size + 64<<20
	}
	if size, err = f.read(ctx, file, offset, limit, io.MultiWriter(out, counter(f.OnBytes))); err != nil {
		return "", 0, err
	}
	// The job may be deleted as soon as the pull returns.
	return name, size, out.Sync()
}

// read copies a file from offset up to limit, or to its end, and returns the offset that it reached.
// It tries again if the connection is cut.
func (f *Folder) read(ctx context.Context, file job.File, offset, limit int64, to io.Writer) (int64, error) {
	outage := backoff.Outage{Patience: Patience}
	for offset < limit {
		n, err := f.readOnce(ctx, file, offset, limit, to)
		offset += n
		if n > 0 {
			outage.Reset()
		}
		if err != nil {
			if err := outage.Wait(ctx, err); err != nil {
				return offset, err
			}
		} else if n == 0 || offset >= file.Size {
			break // a stream that ends before the listed size may have been cut, so that one is opened again
		}
	}
	return offset, nil
}

func (f *Folder) readOnce(ctx context.Context, file job.File, offset, limit int64, to io.Writer) (int64, error) {
	content, err := f.source.Open(ctx, file, offset)
	if IsGone(err) {
		return 0, job.Errorf(errGone, "%w", err)
	}
	if err != nil {
		return 0, err
	}
	defer content.Close()
	buffer := make([]byte, min(max(file.Size, 4<<10), 1<<20))
	return io.CopyBuffer(to, stream{ctx, io.LimitReader(content, limit-offset)}, buffer)
}

// IsGone reports whether an error from opening a job's file means that there is no such file.
func IsGone(err error) bool {
	return errors.Is(err, job.ErrNotFound) || errors.Is(err, fs.ErrNotExist)
}

// remoteDigest hashes the first length bytes of a job's file. The size that it returns is length+1 if there are more.
func (f *Folder) remoteDigest(ctx context.Context, file job.File, length int64) (digest []byte, size int64, err error) {
	hash := sha256.New()
	size, err = f.read(ctx, file, 0, length+1, &firstBytes{hash, length})
	return hash.Sum(nil), size, err
}

func (f *Folder) localDigest(name string) ([]byte, error) {
	content, err := f.root.Open(name)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, content)
	return hash.Sum(nil), err
}

// removeParts removes the downloads of versions that the job no longer has.
// A pull of some of the files leaves those of earlier pulls, which a later one may go on with.
func (f *Folder) removeParts() error {
	entries, err := fs.ReadDir(f.root.FS(), ".")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		isPart, _ := path.Match(partPattern, entry.Name())
		_, own := f.parts.Load(entry.Name())
		abandoned := isPart && f.source.SelectsAll()
		if own || abandoned {
			err = errors.Join(err, f.root.Remove(entry.Name()))
		}
	}
	return err
}

// stream marks a broken read as worth opening the file again.
type stream struct {
	ctx    context.Context
	reader io.Reader
}

func (s stream) Read(p []byte) (int, error) {
	if err := context.Cause(s.ctx); err != nil {
		return 0, err
	}
	n, err := s.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = job.Errorf(job.ErrUnavailable, "%w", err)
	}
	return n, err
}

// counter reports how many bytes are written.
type counter func(int64)

func (report counter) Write(p []byte) (int, error) {
	report(int64(len(p)))
	return len(p), nil
}

// firstBytes passes on so many bytes, and drops the rest.
type firstBytes struct {
	writer io.Writer
	left   int64
}

func (w *firstBytes) Write(p []byte) (int, error) {
	n, err := w.writer.Write(p[:min(int64(len(p)), w.left)])
	w.left -= int64(n)
	return len(p), err
}
