package archive

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// The most that an archive may hold.
const (
	MaxEntries = 2_000_000
	MaxSize    = 1 << 40
	// MaxDepth is the most folders that may lie above an entry.
	MaxDepth = 256

	maxWindow  = 8 * windowSize
	maxPadding = 1 << 20
)

// Extract unpacks a folder into dir, which is made if need be. Files that are
// there already are replaced. Links are recreated wherever they point, but
// nothing is written through one that leads out of dir. With no times, the archive's own hold.
func Extract(ctx context.Context, r io.Reader, dir string, times Times) error {
	return extract(ctx, r, extractor{dest: dir, times: timeReader{rest: times}})
}

// ExtractInput is like [Extract], but the archive may also hold a single file,
// which becomes dest. A link at dest is replaced and not followed.
func ExtractInput(ctx context.Context, r io.Reader, dest string, times Times) error {
	if info, err := os.Lstat(dest); err == nil && !info.IsDir() {
		if err := os.Remove(dest); err != nil {
			return err
		}
	}
	return extract(ctx, r, extractor{dest: filepath.Clean(dest), times: timeReader{rest: times}, mayBeFile: true})
}

func newDecoder(ctx context.Context, r io.Reader) (*zstd.Decoder, error) {
	return zstd.NewReader(storage.ContextReader(ctx, r),
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
}

func extract(ctx context.Context, r io.Reader, x extractor) error {
	decoder, err := newDecoder(ctx, r)
	if err != nil {
		return err
	}
	defer decoder.Close()
	x.folderTimes = map[string]time.Time{}
	x.buffer = make([]byte, bufferSize)
	defer x.close()
	if err := x.all(ctx, tar.NewReader(decoder)); err != nil {
		return err
	}
	// A folder's time is set last, since each file that is made in it changes it.
	for name, modified := range x.folderTimes {
		_ = x.root.Chtimes(name, modified, modified) // some mounted stores keep no times
	}
	// The checksum follows the last entry.
	_, err = io.CopyN(io.Discard, decoder, maxPadding)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return damaged(cmp.Or(err, errors.New("data follows its end")))
}

func damaged(err error) error { return fmt.Errorf("reading the archive: %w", err) }

type extractor struct {
	dest        string
	mayBeFile   bool
	hardLinks   bool
	buffer      []byte
	entries     int
	size        int64
	times       timeReader
	folderTimes map[string]time.Time
	root        *os.Root
	// parent is the folder of the latest entry, which is most often that of the next too.
	parent     *os.Root
	parentName string
}

func (x *extractor) all(ctx context.Context, archive *tar.Reader) error {
	for first := true; ctx.Err() == nil; first = false {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && first:
			return damaged(io.ErrUnexpectedEOF)
		case errors.Is(err, io.EOF) && x.root == nil:
			return os.MkdirAll(x.dest, 0o755)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return damaged(err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			text := cmp.Or(header.PAXRecords[versionKey], "1")
			if v, err := strconv.Atoi(text); err != nil || v > version {
				return job.Errorf(job.ErrUnsupported,
					"the archive has version %q and this stint reads up to %d: upgrade stint and its agent", text, version)
			}
		default:
			if err := x.entry(header, storage.ContextReader(ctx, archive)); err != nil {
				return fmt.Errorf("unpacking %q: %w", header.Name, err)
			}
		}
	}
	return ctx.Err()
}

func (x *extractor) entry(header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if err := x.admit(name, header.Size); err != nil {
		return err
	}
	top := x.dest
	single := name == Self && header.Typeflag == tar.TypeReg && x.mayBeFile && x.root == nil
	if single {
		top = filepath.Dir(x.dest)
		name = filepath.Base(x.dest)
		// The root is now the folder above the destination, so nothing more may be written.
		x.entries = -1
	}
	parent, err := x.enter(top, path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	switch header.Typeflag {
	case tar.TypeDir:
		if modified := x.times.next(time.Time{}); !modified.IsZero() {
			x.folderTimes[name] = modified
		}
		return parent.MkdirAll(base, 0o755)
	case tar.TypeSymlink:
		return replacing(parent, base, func() error { return parent.Symlink(header.Linkname, base) })
	case tar.TypeReg:
		return x.file(parent, base, header, content)
	case tar.TypeLink:
		if x.hardLinks {
			return x.root.Link(header.Linkname, name)
		}
	}
	return job.Errorf(job.ErrInvalid, "it is not a file, a folder or a symbolic link")
}

func (x *extractor) admit(name string, size int64) error {
	switch {
	case x.entries < 0:
		return job.Errorf(job.ErrInvalid, "it follows the file of an archive that holds only one")
	case !filepath.IsLocal(name):
		return job.Errorf(job.ErrInvalid, "it leads out of the destination")
	case strings.Count(name, "/") > MaxDepth:
		return job.Errorf(job.ErrInvalid, "it lies more than %d folders deep", MaxDepth)
	case x.entries >= MaxEntries:
		return job.Errorf(job.ErrInvalid, "the archive has more than %d entries", MaxEntries)
	case size < 0 || size > MaxSize-x.size:
		return job.Errorf(job.ErrInvalid, "the archive holds more than %s", job.Bytes(MaxSize))
	}
	x.entries++
	x.size += size
	return nil
}

// enter makes and opens the folder dir below top.
func (x *extractor) enter(top, dir string) (_ *os.Root, err error) {
	if x.root == nil {
		if err := os.MkdirAll(top, 0o755); err != nil {
			return nil, err
		}
		x.root, err = os.OpenRoot(top)
		if err != nil {
			return nil, err
		}
	}
	if x.parent != nil {
		if x.parentName == dir {
			return x.parent, nil
		}
		x.parent.Close()
	}
	x.parentName = dir
	x.parent, err = x.root.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = x.root.MkdirAll(dir, 0o755); err == nil {
			x.parent, err = x.root.OpenRoot(dir)
		}
	}
	return x.parent, err
}

func (x *extractor) file(parent *os.Root, name string, header *tar.Header, content io.Reader) error {
	var f *os.File
	err := replacing(parent, name, func() (err error) {
		f, err = parent.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	// Hiding ReadFrom keeps the copy from allocating a buffer for each file.
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, content, x.buffer)
	// Some mounted stores keep no modes or times, which is no reason to fail.
	_ = f.Chmod(header.FileInfo().Mode().Perm())
	if err = errors.Join(err, f.Close()); err != nil {
		_ = parent.Remove(name)
		return err
	}
	modified := x.times.next(header.ModTime)
	_ = parent.Chtimes(name, modified, modified)
	return nil
}

func replacing(parent *os.Root, name string, create func() error) error {
	err := create()
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := parent.Remove(name); err != nil {
		return err
	}
	return create()
}

func (x *extractor) close() {
	for _, root := range []*os.Root{x.parent, x.root} {
		if root != nil {
			root.Close()
		}
	}
}
