package gitdir

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha1" //nolint:gosec // git names objects by it
	"crypto/sha256"
	"errors"
	"hash"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/archive"
)

const (
	// Name is the name of the folder that [Bundle.Write] makes.
	Name = ".git"
	// ArchivalName is the file from which setuptools_scm takes a version where there is no git. It is among a
	// bundle's Files if the project needs it.
	ArchivalName = ".git_archival.txt"
)

// The most that is copied from the snapshot into the repository, so that a job of any size starts quickly.
const (
	largestCopy = 2 << 20
	copiedBytes = 16 << 20
	copiedFiles = 2000
)

// Write makes the repository of commit in top. The job's code must already be unpacked there.
// git will not list the untracked paths, which start at prefix below top.
func (b *Bundle) Write(ctx context.Context, top, prefix, commit string, untracked []string) error {
	present, err := parallel.Map(ctx, b.Index, func(_ context.Context, e Entry) (fs.FileInfo, error) {
		info, _ := os.Lstat(top + "/" + e.Path) // the snapshot may have left it out
		return info, nil
	})
	if err != nil {
		return err
	}
	var files map[string][]byte
	var encoding sync.WaitGroup
	encoding.Go(func() { files = map[string][]byte{"index": encodeIndex(hashOf(commit), b.Index, present)} })
	err = b.writePack(ctx, top, commit, present)
	encoding.Wait()
	if err != nil {
		return err
	}
	maps.Copy(files, b.Files)
	for _, path := range untracked {
		files["info/exclude"] = append(files["info/exclude"], literalPattern.Replace("/"+prefix+path)+"\n"...)
	}
	return writeFolder(top, files)
}

func (b *Bundle) writePack(ctx context.Context, top, commit string, present []fs.FileInfo) error {
	dir := filepath.Join(top, Name, "objects", "pack")
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(dir, "tmp_pack"))
	if err != nil {
		return err
	}
	defer file.Close()
	objects := newPack(hashOf(commit), file)
	for object, err := range Objects(b.Objects) {
		if err != nil {
			return errors.Join(errDamaged, err)
		}
		objects.add(object)
	}
	for path, patch := range b.Patches {
		content, err := patched(top, path, patch)
		if err != nil {
			return err
		}
		objects.add(Object{Type: "blob", Content: content})
	}
	if err := b.copyFiles(ctx, objects, top, present); err != nil {
		return err
	}
	name, index, err := objects.finish()
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	name = filepath.Join(dir, name)
	return errors.Join(os.Rename(file.Name(), name+".pack"), os.WriteFile(name+".idx", index, 0o666))
}

// largestPatched is more than a client ever sends.
const largestPatched = 1 << 30

// patched returns the blob that a patch makes of a file in the snapshot.
func patched(top, path string, patch []byte) ([]byte, error) {
	file, err := os.OpenInRoot(top, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var content bytes.Buffer
	_, err = archive.ApplyPatch(&content, file, bytes.NewReader(patch), largestPatched)
	return content.Bytes(), err
}

// literalPattern makes an ignore rule of a path. A rule cannot hold a line end.
var literalPattern = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?")

func hashOf(id string) hash.Hash {
	if len(id) == 2*sha256.Size {
		return sha256.New()
	}
	return sha1.New() //nolint:gosec // git names objects by it
}

// copyFiles adds the content of the unchanged files, which git needs once the job has edited one, and for `git archive`.
func (b *Bundle) copyFiles(ctx context.Context, objects *pack, top string, present []fs.FileInfo) error {
	var chosen []int
	var size int64
	for i, info := range present {
		if info != nil && !info.IsDir() && b.Index[i].State == Unchanged && info.Size() <= min(largestCopy, copiedBytes-size) && len(chosen) < copiedFiles {
			chosen = append(chosen, i)
			size += info.Size()
		}
	}
	var content bytes.Buffer
	for _, i := range chosen {
		content.Reset()
		err := cmp.Or(ctx.Err(), readBlob(&content, filepath.Join(top, b.Index[i].Path), present[i]))
		if err == nil {
			objects.add(Object{Type: "blob", Content: content.Bytes()})
		} else if !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

func readBlob(content *bytes.Buffer, path string, info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		target, err := os.Readlink(path)
		content.WriteString(target)
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = content.ReadFrom(file)
	return err
}

// WriteArchival puts the bundle's archival file in top, if it has one. Called before [Bundle.Write], it does not count as a change.
func (b *Bundle) WriteArchival(top string) error {
	text := b.Files[ArchivalName]
	if text == nil {
		return nil
	}
	b.Files["info/exclude"] = append(b.Files["info/exclude"], "/"+ArchivalName+"\n"...)
	// The project may have a template of this name, which may be a link.
	path := filepath.Join(top, ArchivalName)
	if err := errors.Join(os.RemoveAll(path), os.WriteFile(path, text, 0o666)); err != nil {
		return err
	}
	// git does not trust the time of a file that is as new as the index.
	_ = os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)) // some mounted stores keep no times
	return nil
}

// WriteEmpty makes a repository with no commits in top.
func WriteEmpty(top string) error {
	return writeFolder(top, map[string][]byte{"HEAD": []byte("ref: refs/heads/none\n")})
}

func writeFolder(top string, files map[string][]byte) error {
	dir := filepath.Join(top, Name)
	for _, required := range []string{"refs", "objects/pack"} {
		if err := os.MkdirAll(filepath.Join(dir, required), 0o777); err != nil {
			return err
		}
	}
	for name, content := range files {
		if !filepath.IsLocal(name) {
			return errDamaged
		}
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o666); err != nil {
			return err
		}
	}
	return nil
}
