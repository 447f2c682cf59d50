package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/sparse"
	"github.com/stintml/stint/job"
)

// part is a download that does not have its name yet.
type part struct {
	name string
	size int64
	// replaces is what had that name when the download began.
	replaces stamp
	// flushed means that it is safely on the disk.
	flushed bool
}

const (
	partPattern = ".stint-????????????????.part"
	// downloadTries is how often a file is downloaded that does not match its original.
	downloadTries = 3
	// flushStep is how much is written before a flush starts in the background. The final one then has little left to do.
	flushStep = 32 << 20
)

// download writes to a part file named for this version of the file, so that a later pull can go on with it.
func (f *Folder) download(ctx context.Context, file job.File) (part, error) {
	version := sha256.Sum256(fmt.Append(nil, file.Path, file.Key, file.Size, file.ModTime.UnixNano()))
	name := fmt.Sprintf(".stint-%x.part", version[:8])
	for try := 1; ; try++ {
		out := &partFile{folder: f, file: file, part: part{name: name}}
		err := out.fill(ctx)
		if !errors.Is(err, errMismatch) {
			return out.part, err
		}
		if err := errors.Join(f.removePart(name), ctx.Err()); err != nil {
			return part{}, err
		}
		f.OnBytes(0, out.size)
		if try == downloadTries {
			return part{}, fmt.Errorf("%w, %d times: pull again once nothing writes to it", err, try)
		}
	}
}

// partFile is the [sparse.Sink] of a download. It is opened when the content arrives, since thousands may be waiting for theirs.
type partFile struct {
	part
	folder *Folder
	file   job.File
	out    *os.File
	writer *sparse.Writer
	// flushes runs one flush at a time, and flushedTo is the size at which the last began.
	flushes   errgroup.Group
	flushedTo int64
}

func (p *partFile) fill(ctx context.Context) (err error) {
	f := p.folder
	if _, exists := f.parts.Swap(p.name, true); exists {
		if info, err := f.root.Lstat(p.name); err == nil {
			p.size = info.Size()
			f.OnBytes(0, -p.size)
		}
	}
	defer func() {
		if p.out != nil {
			err = errors.Join(err, p.close(err == nil))
		}
	}()
	if p.file.Size == 0 && !f.source.Running() {
		return p.open()
	}
	// A longer file may have been put in its place. One that grows faster than it is read has no end.
	limit := 2*min(p.file.Size, math.MaxInt64/4) + 64<<20
	into := &receiver{sink: p, offset: p.size, limit: max(limit, p.size), mayGrow: f.source.Running()}
	isLocal := false
	_, err = f.read(ctx, p.file, p.size, func(content io.Reader) (int64, error) {
		if local, ok := content.(*os.File); ok {
			isLocal = true
			err := p.copyLocal(ctx, local, limit)
			return p.size, err
		}
		if p.out == nil {
			if err := p.resume(ctx, &into.sum); err != nil {
				return p.size, err
			}
		}
		return into.receive(ctx, content)
	})
	isEndless := p.size >= limit && !f.source.Running()
	isDamaged := p.file.Sum != 0 && !isLocal && uint32(into.sum) != p.file.Sum
	if err == nil && (isEndless || isDamaged) {
		return errMismatch
	}
	return err
}

func (p *partFile) mode() fs.FileMode { return p.file.Mode.Perm() | 0o600 }

func (p *partFile) open() (err error) {
	p.out, err = p.folder.root.OpenFile(p.name, os.O_RDWR|os.O_CREATE, p.mode())
	p.writer = sparse.NewWriter(p.out, p.size)
	p.flushedTo = p.size
	p.flushes.SetLimit(1)
	return err
}

// resume opens the part, and adds to sum what an earlier pull left in it. That is then checked with the rest.
func (p *partFile) resume(ctx context.Context, sum *sparse.Sum) error {
	if err := p.open(); err != nil || p.size == 0 {
		return err
	}
	return sparse.Read(ctx, sum, p.out, 0, p.size, make([]byte, min(p.size, 256<<10)))
}

// copyLocal clones a file on this machine if the file system can, and otherwise has the kernel copy it.
func (p *partFile) copyLocal(ctx context.Context, original *os.File, limit int64) error {
	before, err := original.Stat()
	if err != nil {
		return err
	}
	if p.out == nil && p.size > 0 {
		if err := p.checkStartOf(ctx, original); err != nil {
			return err
		}
	}
	if p.out == nil && p.size == 0 && before.Size() > storage.SmallFile && sparse.Clone(original, p.folder.root, p.name, p.mode()) == nil {
		clone, err := p.folder.root.Lstat(p.name)
		if err != nil {
			return err
		}
		p.size = clone.Size()
		p.folder.OnBytes(0, -p.size)
	}
	if p.out == nil {
		if err := p.open(); err != nil {
			return err
		}
	}
	err = p.writer.CopyFrom(ctx, original, limit, p.advance)
	if err == nil && !p.folder.source.Running() && storage.WasWritten(original, before) {
		return errMismatch
	}
	return err
}

// checkStartOf checks that the original begins with what an earlier pull left.
func (p *partFile) checkStartOf(ctx context.Context, original *os.File) error {
	earlier, err := p.folder.root.Open(p.name)
	if err != nil {
		return err
	}
	defer earlier.Close()
	var ours, theirs sparse.Sum
	buffer := make([]byte, min(p.size, 256<<10))
	err = errors.Join(sparse.Read(ctx, &ours, earlier, 0, p.size, buffer), sparse.Read(ctx, &theirs, original, 0, p.size, buffer))
	if err == nil && ours != theirs {
		return errMismatch
	}
	return err
}

func (p *partFile) Write(data []byte) (int, error) {
	defer p.advance()
	return p.writer.Write(data)
}

func (p *partFile) Skip(size int64) error {
	err := p.writer.Skip(size)
	p.folder.OnBytes(0, p.size-p.writer.Offset())
	p.size = p.writer.Offset()
	return err
}

// advance takes note of what has been written.
func (p *partFile) advance() {
	p.folder.OnBytes(p.writer.Offset()-p.size, 0)
	p.size = p.writer.Offset()
	if p.size-p.flushedTo >= flushStep && p.flushes.TryGo(p.out.Sync) {
		p.flushedTo = p.size
	}
}

// close flushes a whole download, since the job may be deleted as soon as the pull returns. Many small ones are flushed together, later.
func (p *partFile) close(isWhole bool) error {
	err := errors.Join(p.writer.Flush(), p.flushes.Wait())
	together := p.folder.flushTogether && p.size <= storage.SmallFile
	if isWhole && err == nil && !together {
		err = p.out.Sync()
		p.flushed = true
	}
	return errors.Join(err, p.out.Close())
}

// findParts notes what earlier pulls left, so that a download need not look for its own.
func (f *Folder) findParts() error {
	entries, err := fs.ReadDir(f.root.FS(), ".")
	for _, entry := range entries {
		if isPart, _ := path.Match(partPattern, entry.Name()); isPart {
			f.parts.Store(entry.Name(), false)
		}
	}
	return err
}

func (f *Folder) removePart(name string) error {
	f.parts.Delete(name)
	return ignore.Missing(f.root.Remove(name))
}

// removeParts removes the downloads of versions that the job no longer has.
// A pull of some of the files leaves those of earlier pulls, which a later one may go on with.
func (f *Folder) removeParts() (err error) {
	for name, own := range f.parts.Range {
		if own.(bool) || f.source.SelectsAll() {
			err = errors.Join(err, f.removePart(name.(string)))
		}
	}
	return err
}
