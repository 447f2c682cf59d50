package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
)

// A patch begins with the SHA-256 of the file that it makes. Each piece is then two varints, its From and its Size,
// and the bytes of a new piece follow them.

// patchKey marks an entry whose content is a patch.
const patchKey = "STINT.patch"

// New is the From of a piece that the earlier version of the file lacks.
const New = -1

// Piece is a stretch of a patched file.
type Piece struct {
	// From is where the piece starts in the earlier version, or [New].
	From, Size int64
}

func (p Piece) encode() []byte { return binary.AppendVarint(binary.AppendVarint(nil, p.From), p.Size) }

// Patch adds the patch that makes a file of these pieces. writeNew is asked in turn for the bytes of each new piece, by its index.
func (w *Writer) Patch(name string, mode fs.FileMode, sum [sha256.Size]byte, pieces []Piece, writeNew func(w io.Writer, i int) error) error {
	header := tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: int64(mode.Perm()), Size: sha256.Size, PAXRecords: map[string]string{patchKey: "1"}}
	for _, piece := range pieces {
		header.Size += int64(len(piece.encode()))
		if piece.From == New {
			header.Size += piece.Size
		}
	}
	if err := w.tar.WriteHeader(&header); err != nil {
		return err
	}
	return WritePatch(w.tar, sum, pieces, writeNew)
}

// WritePatch is [Writer.Patch] for a patch that is no entry of an archive.
func WritePatch(w io.Writer, sum [sha256.Size]byte, pieces []Piece, writeNew func(w io.Writer, i int) error) error {
	if _, err := w.Write(sum[:]); err != nil {
		return err
	}
	for i, piece := range pieces {
		_, err := w.Write(piece.encode())
		if err == nil && piece.From == New {
			err = writeNew(w, i)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isPatch(header *tar.Header) bool { return header.PAXRecords[patchKey] != "" }

var errBadPatch = damaged(errors.New("a patch does not fit the file below it"))

// ApplyPatch writes the file that a patch makes of an earlier version. It fails if that would be over limit.
func ApplyPatch(w io.Writer, earlier io.ReaderAt, patch io.Reader, limit int64) (size int64, err error) {
	pieces := bufio.NewReader(patch)
	var want [sha256.Size]byte
	if _, err := io.ReadFull(pieces, want[:]); err != nil {
		return 0, damaged(err)
	}
	hash := sha256.New()
	both := io.MultiWriter(w, hash)
	buffer := make([]byte, bufferSize)
	for {
		from, err := binary.ReadVarint(pieces)
		if errors.Is(err, io.EOF) {
			break
		}
		length, lengthErr := binary.ReadVarint(pieces)
		if err := errors.Join(err, lengthErr); err != nil {
			return 0, damaged(err)
		}
		if from < New || length < 0 || length > limit-size {
			return 0, errBadPatch
		}
		piece := io.LimitReader(pieces, length)
		if from != New {
			piece = io.NewSectionReader(earlier, from, length)
		}
		copied, err := io.CopyBuffer(both, piece, buffer)
		if err != nil {
			return 0, err
		}
		size += copied
	}
	if !bytes.Equal(hash.Sum(nil), want[:]) {
		return 0, errBadPatch
	}
	return size, nil
}
