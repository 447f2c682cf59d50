package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"strings"

	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/protocol/gitdir"
)

// A job's `git diff` needs the committed version of each file that was edited. That of a large file
// travels as a patch on the edited one, or a small edit of a notebook would cost all of the notebook.

// editedFile is a file of a snapshot.
type editedFile struct {
	// path starts at the top of the repository.
	path     string
	snapshot *Snapshot
	entry    *entry
}

// findLarge returns the large files among these paths from the top of the repository.
func (r *Repository) findLarge(paths map[string]bool) (found []editedFile) {
	if r == nil || len(paths) == 0 {
		return nil
	}
	for i := range r.snapshot.entries {
		e := &r.snapshot.entries[i]
		// The agent may replace the archival file before it makes the repository.
		if e.stat.size >= smallestPatched && paths[r.Prefix+e.path] && !strings.HasSuffix(e.path, gitdir.ArchivalName) {
			found = append(found, editedFile{r.Prefix + e.path, r.snapshot, e})
		}
	}
	return append(found, r.inner.findLarge(paths)...)
}

// patchTo returns the patch that makes another version of the file.
func (f editedFile) patchTo(ctx context.Context, version []byte) ([]byte, error) {
	// The snapshot itself may be being packed, so a stand-in takes note of the chunks.
	reader := &Snapshot{root: f.snapshot.root, cachePath: f.snapshot.cachePath, chunks: map[string]chunkList{}, chunkSize: smallestChunkSize}
	edited, err := reader.chunksOf(ctx, f.entry)
	if err != nil {
		return nil, err
	}
	chunks := newChunker(smallestChunkSize)
	_, _ = chunks.Write(version)
	each, _ := match(chunks.finish(), edited)
	pieces, offsets := join(each)
	var patch bytes.Buffer
	err = archive.WritePatch(&patch, sha256.Sum256(version), pieces, func(w io.Writer, i int) error {
		_, err := w.Write(version[offsets[i]:][:pieces[i].Size])
		return err
	})
	return patch.Bytes(), err
}
