package ssh

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"github.com/stintml/stint/internal/storage/remote"
)

// resumableUpload is the size from which it is worth a round trip to look for what an interrupted command has uploaded.
const resumableUpload = 16 << 20

// partPrefix starts the name of each upload that is to become the file name.
func partPrefix(name string) string {
	return fmt.Sprintf("%s%.8x-", UploadPrefix, sha256.Sum256([]byte(name)))
}

func newPart(name string) string { return partPrefix(name) + rand.Text() }

// takeOverPart fills part with the most that an earlier upload of name has left, and reports whether there was any.
// It makes a copy, because that upload may still be running, and must not write to a file that has been checked.
func (l *Login) takeOverPart(ctx context.Context, name, part string) bool {
	entries, _ := l.List(ctx, path.Dir(UploadPrefix)) // without it the upload only takes longer
	var earlier string
	var size int64
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name, partPrefix(name)) && entry.Size > size {
			earlier = entry.Name
			size = entry.Size
		}
	}
	if earlier == "" {
		return false
	}
	// Whatever a failed copy leaves is the start of the file too.
	_, _ = l.Run(ctx, remote.Command{Argv: []string{"cp", "--", path.Join(l.Root, earlier), path.Join(l.Root, part)}})
	if now, err := l.Stat(ctx, earlier); err == nil && now.Size == size {
		_ = l.Remove(ctx, earlier) // or a prune will
	}
	return true
}
