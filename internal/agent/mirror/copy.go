package mirror

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// Copy keeps a bucket's copy of a folder that a job is writing to.
//
// No object is ever overwritten. Each round uploads what has changed under new keys, then
// replaces the one list that names them, and only then deletes what that list no longer
// names. So whenever the machine is lost, the list describes the folder as it once was.
type Copy struct {
	// Dir is the folder on this machine.
	Dir   string
	Store storage.Store
	// Prefix is where the objects lie. The list is Prefix + ".json".
	Prefix string
	// Attempt is the number that the list names as its writer.
	Attempt int
	// ListOnly is for a folder that something else copies. Only the list is kept.
	ListOnly bool
	// Scan returns the files to copy, and the files from elsewhere that the job has deleted or replaced.
	Scan func(ctx context.Context) (files, dropped jobdir.Files, err error)
	// List returns the content of the list.
	List func(files, dropped jobdir.Files) any

	mu sync.Mutex
	// listed is what the list names, and uploaded is what waits for the next list.
	listed, uploaded map[string]jobdir.File
	dropped          jobdir.Files
	lastList         []byte
	// volatile holds the files that have changed during an upload.
	volatile map[string]bool
	saves    saveDetector
}

// Adopt starts from the list that the bucket has already.
func (c *Copy) Adopt(files, dropped jobdir.Files) {
	c.listed = files.ByPath()
	c.dropped = dropped
}

// Pauses between the rounds of [Copy.Run].
const (
	shortestRest = 10 * time.Second
	longestRest  = 2 * time.Minute
	retryPause   = time.Second
)

// Run keeps the copy current until ctx ends. What fails is tried again.
func (c *Copy) Run(ctx context.Context) {
	for pause := shortestRest; backoff.Sleep(ctx, pause) == nil; {
		began := time.Now()
		done, err := c.PushSettled(ctx)
		// Scanning a large folder must not take much of the job's processor.
		pause = max(retryPause, 5*time.Since(began))
		if done || err != nil {
			pause = max(shortestRest, time.Since(began))
		}
		pause = min(pause, longestRest)
	}
}

// Sync returns once [Copy.PushSettled] has succeeded, or has found the job saving for too long to wait.
func (c *Copy) Sync(ctx context.Context) error {
	for deadline := time.Now().Add(smallPatience + 2*quiet); ; {
		done, err := c.PushSettled(ctx)
		if done || err != nil || time.Now().After(deadline) || backoff.Sleep(ctx, retryPause/2) != nil {
			return err
		}
	}
}

// PushSettled brings the copy up to date, unless the job seems to be in the middle of a save.
func (c *Copy) PushSettled(ctx context.Context) (done bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	files, dropped, err := c.Scan(ctx)
	if err != nil {
		return false, err
	}
	advice := c.saves.advise(time.Now(), files, c.listed)
	if advice.wait {
		return false, nil
	}
	next, failed, err := c.upload(ctx, files, advice, true)
	postponed := len(failed) > 0 && !advice.overdue
	if postponed || ctx.Err() != nil {
		return false, errors.Join(err, ctx.Err())
	}
	// A cancelled write of the list could still arrive after a later one, so it is never cancelled.
	if err := c.commit(context.WithoutCancel(ctx), next, dropped, failed, len(advice.held) > 0); err != nil {
		return false, err
	}
	c.saves.waitingSince = time.Time{}
	return true, err
}

// Push brings the copy up to date with a folder that nothing writes to. It saves what it can, whatever fails.
func (c *Copy) Push(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	files, dropped, err := c.Scan(ctx)
	if err != nil {
		return err
	}
	next, failed, err := c.upload(ctx, files, scanAdvice{}, false)
	if len(failed) > 0 && err == nil {
		err = fmt.Errorf("%s changed while it was saved", failed[0])
	}
	return errors.Join(err, c.commit(ctx, next, dropped, failed, false))
}

// upload returns the files that are now in the bucket, with their keys, and the paths of those that did not get there.
func (c *Copy) upload(ctx context.Context, files jobdir.Files, v scanAdvice, inUse bool) (next map[string]jobdir.File, failed []string, err error) {
	if c.uploaded == nil {
		c.uploaded = map[string]jobdir.File{}
		c.volatile = map[string]bool{}
	}
	next = make(map[string]jobdir.File, len(files))
	var uploads []*upload
	round := strings.ToLower(rand.Text()[:8])
	for _, file := range files {
		stored, isThere := c.stored(file)
		file.Key = stored.Key
		file.Sum = stored.Sum
		switch {
		case v.held[file.Path]:
		case isThere:
			next[file.Path] = file
		default:
			file.Key = objectKey(c.Prefix, round, file.Path)
			uploads = append(uploads, &upload{file: file, isLog: v.logs[file.Path], volatile: c.volatile[file.Path], inUse: inUse})
		}
	}
	err = sendAll(ctx, c.Dir, c.Store, uploads)
	var outdated []string
	for _, u := range uploads {
		name := u.file.Path
		if !u.sent {
			failed = append(failed, name)
			c.volatile[name] = c.volatile[name] || u.changed
			continue
		}
		if earlier, ok := c.uploaded[name]; ok {
			outdated = append(outdated, earlier.Key)
		}
		next[name] = u.file
		c.uploaded[name] = u.file
	}
	_ = each(ctx, outdated, c.Store.Remove) // anything left is deleted with the job
	return next, failed, err
}

// stored reports whether the bucket has a file as it is now, and returns that copy. A link needs only its line in the list.
func (c *Copy) stored(file jobdir.File) (_ jobdir.File, ok bool) {
	if file.Link != "" || c.ListOnly {
		return jobdir.File{}, true
	}
	for _, known := range []map[string]jobdir.File{c.listed, c.uploaded} {
		if before, ok := known[file.Path]; ok && file.Same(before) {
			return before, true
		}
	}
	return jobdir.File{}, false
}

// commit replaces the list, and deletes the objects that it no longer names.
func (c *Copy) commit(ctx context.Context, next map[string]jobdir.File, dropped jobdir.Files, failed []string, held bool) error {
	c.setAside(next, failed)
	if held || len(failed) > 0 {
		// Keep the deleted files listed, because a missing file may be part of the checkpoint that replaces them.
		for name, file := range c.listed {
			if _, ok := next[name]; !ok {
				next[name] = file
			}
		}
		dropped = c.dropped
	}
	if err := c.writeList(ctx, next, dropped); err != nil {
		return err
	}
	var unused []string
	for _, known := range []map[string]jobdir.File{c.listed, c.uploaded} {
		for name, file := range known {
			if file.Key != "" && file.Key != next[name].Key {
				unused = append(unused, file.Key)
			}
		}
	}
	c.listed = next
	c.dropped = dropped
	clear(c.uploaded)
	_ = each(ctx, unused, c.Store.Remove) // anything left is deleted with the job
	return nil
}

// setAside keeps a partly uploaded save from looking complete. In a folder where a file failed, a changed file keeps
// its old version, and a new file is marked incomplete: it can be pulled but is not restored.
func (c *Copy) setAside(next map[string]jobdir.File, failed []string) {
	dirs := map[string]bool{}
	for _, name := range failed {
		dirs[path.Dir(name)] = true
	}
	for name, file := range next {
		before, wasListed := c.listed[name]
		switch {
		case !dirs[path.Dir(name)], wasListed && before.Key == file.Key:
		case wasListed:
			next[name] = before
		default:
			file.Incomplete = true
			next[name] = file
		}
	}
}

func (c *Copy) writeList(ctx context.Context, next map[string]jobdir.File, dropped jobdir.Files) error {
	if len(next)+len(dropped)+len(c.listed)+len(c.dropped) == 0 {
		return nil
	}
	files := make(jobdir.Files, 0, len(next))
	for _, name := range slices.Sorted(maps.Keys(next)) {
		file := next[name]
		file.Inode = 0
		file.Changed = 0 // they mean nothing on another machine
		files = append(files, file)
	}
	data, err := json.Marshal(c.List(files, dropped))
	if err != nil || bytes.Equal(data, c.lastList) {
		return err
	}
	if err := c.checkWriter(ctx); err != nil {
		return err
	}
	if err := c.Store.Put(ctx, c.Prefix+".json", bytes.NewReader(data)); err != nil {
		return err
	}
	c.lastList = data
	return nil
}

// checkWriter stops an agent that was considered lost, but still runs, from overwriting the list of a later attempt.
func (c *Copy) checkWriter(ctx context.Context) error {
	data, err := storage.ReadFile(ctx, c.Store, c.Prefix+".json")
	if err != nil {
		return ignore.Missing(err)
	}
	var list struct{ Writer int }
	if json.Unmarshal(data, &list) == nil && list.Writer > c.Attempt {
		return fmt.Errorf("attempt %d has taken over", list.Writer)
	}
	return nil
}
