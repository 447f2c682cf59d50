// Package snapshot decides which files of a folder a job gets, identifies them
// by content, and packs what a target lacks of them.
//
// It ships what `git ls-files -co --exclude-standard` lists,
// and also empty folders and what is in submodules. A .stintignore has the same
// syntax as a .gitignore, and overrides it.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/job"
)

const maxWarnings = 10

// Options are the settings of a scan.
type Options struct {
	// CacheDir keeps the sums of files, so that unchanged ones are not read again.
	CacheDir string
	// Exclude holds files and folders that are never shipped, such as stint's
	// own state and the job's inputs. Relative ones start at the scanned folder.
	Exclude []string
	// Include holds files that are shipped even if an ignore rule matches them, though not from a folder that is left out.
	Include []string
	// Inner is the snapshot of an excluded subfolder that is shipped separately. The Repository then describes both.
	Inner *Snapshot
	// SecretFiles are never shipped, under any name.
	SecretFiles []string
	// WithholdCredentials leaves out, with a warning, untracked files such as .env and private keys.
	WithholdCredentials bool
	// HoldsSecret, if set, finds further credentials by the content of a small file.
	// Its answers are cached, so scans that share a CacheDir must pass the same function.
	HoldsSecret func(content []byte) bool
	// Progress is told of the bytes read, first by the scan and then, from 0 again, by each Pack.
	// It is called often, by one goroutine at a time.
	Progress func(done, total int64)
}

// Snapshot is the content of a folder or file at one moment.
type Snapshot struct {
	// Digest is a SHA-256, in hex, of the names, modes and content.
	Digest string
	// Size is the size of the files.
	Size int64
	// Commit is the folder's git commit, if it has one.
	Commit string
	// Dirty reports that the folder differs from Commit, or that git could not tell.
	Dirty bool
	// Repository is nil if there is no Commit, or if git could not describe it.
	Repository *Repository
	// Linkable holds the ignored top-level .venv, venv, .env and data, as relative
	// paths. Of one that is partly shipped, it holds the ignored parts.
	Linkable []string
	Warnings []string

	root, cachePath string
	entries         []entry
	opts            Options
	// inMemory, if set, holds the files' content by path.
	inMemory map[string][]byte
	// chunks holds the known chunks of large files, by the sum of their content. There are none while chunkSize is 0.
	chunks    map[string]chunkList
	chunkSize int64
}

// Scan takes a snapshot of a project's folder. It refuses one that is over the
// limits, and a home folder that has no .stintignore, with [job.ErrInvalid].
func Scan(ctx context.Context, dir string, opts Options) (*Snapshot, error) {
	return scan(ctx, dir, opts, &walker{limits: codeLimits, include: opts.Include})
}

// ScanInput takes a snapshot of a file, or of a folder with no regard to ignore rules.
func ScanInput(ctx context.Context, path string, opts Options) (*Snapshot, error) {
	return scan(ctx, path, opts, &walker{limits: inputLimits, isInput: true})
}

func scan(ctx context.Context, path string, opts Options, w *walker) (_ *Snapshot, err error) {
	start := time.Now()
	w.root, err = realPath(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, job.Errorf(job.ErrInvalid, "%s does not exist", path)
	} else if err != nil {
		return nil, err
	}
	s := &Snapshot{root: w.root, cachePath: cachePath(opts.CacheDir, w.root, w.isInput), opts: opts}
	loaded := make(chan cache, 1)
	go func() {
		data, _ := os.ReadFile(s.cachePath) // a missing cache is an empty one
		loaded <- decodeCache(data)
	}()

	for _, file := range opts.SecretFiles {
		var st unix.Stat_t
		if unix.Stat(file, &st) == nil {
			w.secrets = append(w.secrets, identityOf(&st))
		}
	}
	top, err := w.list(ctx, append([]string{opts.CacheDir}, opts.Exclude...))
	if err != nil {
		return nil, err
	}
	s.collect(top, w)
	known := <-loaded
	worthSaving, err := s.hashFiles(ctx, known)
	if err != nil {
		return nil, err
	}
	hashed := s.entries
	if opts.WithholdCredentials {
		s.withholdCredentials(top)
	}
	s.warnOfLFSPointers()
	s.collectWarnings(top)
	s.Digest = digest(s.entries)
	s.Size = sizeOf(s.entries)
	answers := s.describeCommit(ctx, top, w.exclude, known.git)
	if s.cachePath != "" && (worthSaving || answers != known.git) {
		saveCache(s.cachePath, encodeCache(answers, hashed, start))
	}
	return s, ctx.Err()
}

// list returns the tree to ship, or the refusal of it.
func (w *walker) list(ctx context.Context, exclude []string) (*folder, error) {
	var st unix.Stat_t
	if err := unix.Stat(w.root, &st); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: w.root, Err: err}
	}
	top := &folder{}
	kind := st.Mode & unix.S_IFMT
	switch {
	case kind == unix.S_IFDIR:
	case !w.isInput:
		return nil, job.Errorf(job.ErrInvalid, "%s is not a folder", w.root)
	case kind != unix.S_IFREG:
		return nil, job.Errorf(job.ErrInvalid, "%s is not a file or a folder", w.root)
	case w.isSecret(&st):
		return nil, job.Errorf(job.ErrInvalid, "%s holds the job's secrets, so it cannot also be an input, which stays in the target's storage: read them from the job's environment", w.root)
	case st.Size > w.limits.size:
		return nil, job.Errorf(job.ErrInvalid, "%s is %s, over the limit of %s. %s",
			w.root, formatSize(st.Size), formatSize(w.limits.size), w.limits.advice)
	default:
		top.entries = []entry{fileEntry(archive.Self, &st)}
		return top, nil
	}

	w.exclude = map[string]bool{}
	for _, path := range exclude {
		path = resolve(w.root, path)
		if rel, ok := below(w.root, path); ok {
			w.exclude[rel] = true
		}
	}
	var survey *time.Timer
	w.refuse = sync.OnceFunc(func() { survey = time.AfterFunc(surveyTime, func() { w.cutShort.Store(true) }) })
	var err error
	if !w.isInput {
		top.scope, err = openScope(ctx, w.root)
		if err != nil {
			return nil, err
		}
		if isUnguardedHome(w.root) {
			w.refuse()
		}
	}
	err = w.walk(ctx, top)
	if survey != nil && ctx.Err() == nil {
		survey.Stop()
		return nil, w.refusal(top)
	}
	return top, err
}

// isUnguardedHome reports whether root is the home folder and has no .stintignore. Even a small one holds keys.
func isUnguardedHome(root string) bool {
	home, err := filepath.EvalSymlinks(os.Getenv("HOME"))
	if err != nil || home != root {
		return false
	}
	_, err = os.Stat(filepath.Join(root, stintIgnoreName))
	return err != nil
}

func (s *Snapshot) collect(top *folder, w *walker) {
	s.Linkable = takeLinkable(top)
	s.entries = make([]entry, 0, w.count.Load())
	top.each(func(f *folder) {
		if f != top && f.scope.ignoredBy == nil {
			s.entries = append(s.entries, entry{path: strings.TrimSuffix(f.path, "/"), mode: fs.ModeDir, stat: fileStat{modified: f.modified}})
		}
		s.entries = append(s.entries, f.entries...)
	})
}

func (s *Snapshot) collectWarnings(top *folder) {
	seen := map[*repository]bool{nil: true}
	top.each(func(f *folder) {
		s.Warnings = append(s.Warnings, f.warnings...)
		repo := f.scope.repo
		if !seen[repo] && repo.trackedErr != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf(
				"git could not say what it tracks in %s (%v), so even a tracked file is left out if an ignore rule matches it", repo.top, repo.trackedErr))
		}
		seen[repo] = true
	})
	if more := len(s.Warnings) - maxWarnings; more > 1 {
		s.Warnings = append(s.Warnings[:maxWarnings], fmt.Sprintf("%d more warnings about the folder are not shown", more))
	}
}

// Has reports whether the snapshot holds a file or folder, or a link that the path leads through.
func (s *Snapshot) Has(path string) bool {
	return slices.ContainsFunc(s.entries, func(e entry) bool {
		leadsThrough := e.link != "" && !filepath.IsAbs(e.link) && strings.HasPrefix(path, e.path+"/")
		return e.path == path || leadsThrough
	})
}

// Times returns when each file and folder was last changed, which the digest does not cover.
func (s *Snapshot) Times() archive.Times {
	times := make([]int64, 0, len(s.entries))
	for i := range s.entries {
		if e := &s.entries[i]; e.link == "" {
			times = append(times, e.stat.modified)
		}
	}
	return archive.EncodeTimes(times)
}
