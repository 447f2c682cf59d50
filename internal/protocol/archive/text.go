package archive

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"strings"
	"time"
)

// Text is one small file that is packed from memory.
type Text string

const textName = "text"

// Digest identifies the content.
func (t Text) Digest() string {
	sum := sha256.Sum256([]byte("stint text 1\x00" + t))
	return hex.EncodeToString(sum[:])
}

// Pack writes the archive.
func (t Text) Pack(_ context.Context, w io.Writer) error {
	out, err := NewWriter(w)
	if err != nil {
		return err
	}
	if err := out.File(textName, 0o644, time.Time{}, int64(len(t)), strings.NewReader(string(t))); err != nil {
		return err
	}
	return out.Close()
}

// ReadText returns the content of a packed [Text].
func ReadText(ctx context.Context, r io.Reader) (string, error) {
	files := memory{}
	err := readArchive(ctx, r, files.add)
	return string(files[textName]), err
}
