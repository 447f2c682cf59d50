package jobdir

import (
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// CheckpointCopy lists the checkpoints that one replica has copied to a bucket.
type CheckpointCopy struct {
	Version int    `json:"version"`
	Replica string `json:"replica"`
	// Writer is the attempt that wrote the list.
	Writer int   `json:"writer"`
	Files  Files `json:"files"`
	// Dropped holds the files of other replicas that this one has deleted or replaced.
	Dropped Files `json:"dropped,omitempty"`
}

// CheckpointCopyDir is where a replica's copies of its checkpoints lie. The list is beside it, as NAME.json.
func CheckpointCopyDir(id, replica string) string {
	return path.Join(Job(id), CheckpointCopiesDir, replica)
}

// CheckpointCopies returns each replica's list.
func (r Reader) CheckpointCopies(ctx context.Context, id string) ([]*CheckpointCopy, error) {
	return r.readLists(ctx, CheckpointCopyDir(id, ""))
}

// CheckpointListDir is [CheckpointCopyDir] for checkpoints that a backend copies itself. Only the list is there, with no keys.
func CheckpointListDir(id, replica string) string {
	return path.Join(Job(id), CheckpointListsDir, replica)
}

// CheckpointLists is [Reader.CheckpointCopies] for those lists.
func (r Reader) CheckpointLists(ctx context.Context, id string) ([]*CheckpointCopy, error) {
	return r.readLists(ctx, CheckpointListDir(id, ""))
}

// CheckpointOfferDir is [CheckpointCopyDir] for the changes that a replica hands to the others before an attempt.
func CheckpointOfferDir(id string, attempt int, replica string) string {
	return path.Join(Job(id), CheckpointOffersDir, strconv.Itoa(attempt), replica)
}

// CheckpointOffers is [Reader.CheckpointCopies] for those changes.
func (r Reader) CheckpointOffers(ctx context.Context, id string, attempt int) ([]*CheckpointCopy, error) {
	return r.readLists(ctx, CheckpointOfferDir(id, attempt, ""))
}

func (r Reader) readLists(ctx context.Context, dir string) ([]*CheckpointCopy, error) {
	return readEach(ctx, r.Store, dir, "", func(ctx context.Context, name string) (*CheckpointCopy, error) {
		return readJSON[CheckpointCopy](ctx, r.Store, name)
	})
}

// MergeCheckpoints returns the one folder that the replicas' lists make. Of two files of one name it takes the newer.
func MergeCheckpoints(copies []*CheckpointCopy) Files {
	type identity struct{ path, key, link string }
	dropped := map[identity]bool{}
	for _, c := range copies {
		for _, file := range c.Dropped {
			dropped[identity{file.Path, file.Key, file.Link}] = true
		}
	}
	merged := map[string]File{}
	for _, c := range copies {
		for _, file := range c.Files {
			other, taken := merged[file.Path]
			newest := !taken || file.ModTime > other.ModTime
			if newest && !dropped[identity{file.Path, file.Key, file.Link}] {
				merged[file.Path] = file
			}
		}
	}
	return slices.SortedFunc(maps.Values(merged), byPath)
}

func byPath(a, b File) int { return strings.Compare(a.Path, b.Path) }

// CheckpointFiles lists a job's checkpoints, whether the store holds the folder itself or copies.
func (r Reader) CheckpointFiles(ctx context.Context, id string) (Files, error) {
	entries, err := r.Store.List(ctx, Checkpoints(id))
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		copies, err := r.CheckpointCopies(ctx, id)
		return MergeCheckpoints(copies), err
	}
	files, err := r.v1CheckpointLinks(ctx, id)
	for _, entry := range entries {
		files = append(files, FileOf(Checkpoints(id), entry))
	}
	return slices.SortedFunc(slices.Values(files), byPath), err
}

// Checkpoints lists the job's checkpoint folder as the user sees it.
func (r Reader) Checkpoints(ctx context.Context, id string) ([]job.File, error) {
	files, err := r.CheckpointFiles(ctx, id)
	list := make([]job.File, len(files))
	for i, file := range files {
		if target, ok := CheckpointLinkTarget(id, file); ok {
			file.Link = relativeLink(file.Path, target)
		}
		list[i] = file.public(file.Path)
	}
	return list, err
}

// CheckpointLinkTarget returns the path among a job's checkpoints that an absolute link leads to.
func CheckpointLinkTarget(id string, link File) (string, bool) {
	target, ok := inTree(link.Link, Checkpoints(id))
	return target, ok && path.IsAbs(link.Link) && storage.CheckName(target) == nil
}
