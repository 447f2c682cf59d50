package stint

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/client/fetch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// pullSource is a job as one pull sees it. It tells the job's own changes to its files from losses, such as a lost node's.
type pullSource struct {
	job     *Job
	options PullOptions
	running bool

	// statuses holds the job's status, or that of each trial that has started, by ID.
	statuses map[string]*job.Status
	// folders holds the folders on the target in which files were last listed.
	folders map[replicaSet]map[string]bool
	// keys holds the keys of those files, and keyFolders every folder above one.
	keys, keyFolders map[string]bool
}

// fileSet is one group of the files of a job or a trial.
type fileSet struct{ id, set string }

// replicaSet is one replica's share of a set. Rank 0 has no name here.
type replicaSet struct {
	fileSet
	replica string
}

func replicaOf(name string) string {
	rest, ok := strings.CutPrefix(name, jobdir.OtherReplicas+"/")
	if !ok {
		return ""
	}
	replica, _, _ := strings.Cut(rest, "/")
	return replica
}

const (
	resultsSet     = "results"
	checkpointsSet = "checkpoints"
)

func (s *pullSource) Running() bool { return s.running }

func (s *pullSource) Open(ctx context.Context, file job.File, offset int64) (io.ReadCloser, error) {
	return s.job.openCopy(ctx, file, offset)
}

func (s *pullSource) List(ctx context.Context) (files []job.File, err error) {
	err = s.job.keepTrying(ctx, func() (err error) {
		files, err = s.job.Files(ctx, s.options)
		files = slices.DeleteFunc(files, func(f job.File) bool { return f.Gone })
		return err
	})
	if err != nil {
		return nil, err
	}
	return files, s.index(ctx, files)
}

// index records where the listed files are, and then reads the statuses. In that order, any loss that the list shows is in the statuses.
func (s *pullSource) index(ctx context.Context, files []job.File) error {
	s.folders = map[replicaSet]map[string]bool{}
	s.keys = map[string]bool{}
	s.keyFolders = map[string]bool{}
	for _, file := range files {
		s.keys[file.Key] = true
		for dir := path.Dir(file.Key); !s.keyFolders[dir]; dir = path.Dir(dir) {
			s.keyFolders[dir] = true
		}
		set, name := s.locate(file.Path)
		share := replicaSet{set, replicaOf(name)}
		if s.folders[share] == nil {
			s.folders[share] = map[string]bool{}
		}
		s.folders[share][folderOfKey(file.Key, name)] = true
	}
	return s.job.keepTrying(ctx, func() error {
		jobs := []*Job{s.job}
		if s.job.seen.Sweep != nil {
			trials, err := s.job.Trials(ctx)
			if err != nil {
				return err
			}
			jobs = startedTrials(trials, 0)
		}
		statuses, err := parallel.MapWith(ctx, s.job.parallelLists(ctx), jobs, func(ctx context.Context, j *Job) (*job.Status, error) { return j.driver.Get(ctx, j.ID()) })
		s.statuses = map[string]*job.Status{}
		for _, status := range statuses {
			s.statuses[status.ID] = status
		}
		return err
	})
}

// locate returns the set that a path in the pull's folder belongs to, and the path within it.
func (s *pullSource) locate(name string) (fileSet, string) {
	id, name := s.job.splitTrial(name)
	if s.options.Checkpoints {
		return fileSet{id, checkpointsSet}, name
	}
	if s.options.Attempt > 0 {
		return fileSet{id, "attempt " + strconv.Itoa(s.options.Attempt)}, name
	}
	return fileSet{id, resultsSet}, name
}

// folderOfKey returns a file's key without the folders and the name that it has in common with the file's path.
func folderOfKey(key, name string) string {
	for name != "." && path.Base(name) == path.Base(key) {
		key = path.Dir(key)
		name = path.Dir(name)
	}
	return key
}

func (s *pullSource) SelectsAll() bool { return len(s.options.Only) == 0 }

func (s *pullSource) Selects(name string) bool {
	_, name = s.job.splitTrial(name)
	return selected(name, s.options.Only)
}

func (s *pullSource) Origin(name string) (fetch.Origin, int) {
	set, name := s.locate(name)
	status := s.statuses[set.id]
	if status == nil {
		return fetch.Origin{}, 0
	}
	identity := fmt.Sprint(s.job.at.target, "/", status.Namespace, "/", status.ID, "/", status.CreatedAt.UnixNano())
	return fetch.Origin{Job: identity, Set: set.set, Name: name}, latestAttempt(status)
}

func (s *pullSource) Rewrote(ctx context.Context, earlier fetch.Copy, file job.File) (bool, error) {
	set, _ := s.locate(file.Path)
	status := s.statuses[set.id]
	if status == nil {
		return false, nil
	}
	fresh := status.Spec != nil && status.Spec.Retry.Fresh
	switch {
	case file.Key == earlier.File.Key:
		return true, nil
	case earlier.Attempt == latestAttempt(status) && !mayHaveLostFiles(status, earlier.Attempt, true):
		return true, nil // the same folder, now read from the storage
	case fresh && !mayHaveLostFiles(status, earlier.Attempt, true):
		return true, nil // the original is among its attempt's results, unless that attempt deleted it
	case !fresh && file.ModTime.Before(earlier.File.ModTime):
		return false, nil // the folder may have been restored from an older copy
	case folderLasts(status):
		return true, nil
	}
	// Another attempt wrote this one in a folder of its own. The copy may go if its original is still there.
	return s.stillHas(ctx, earlier.File)
}

func (s *pullSource) Deleted(earlier fetch.Copy) bool {
	set, name := s.locate(earlier.File.Path)
	status := s.statuses[set.id]
	if status == nil || s.options.Attempt > 0 {
		return false
	}
	if earlier.File.Key != "" && s.keys[earlier.File.Key] {
		return true // it is now pulled under another name, as one of an earlier attempt's files
	}
	if s.isDisplaced(earlier.File.Key) {
		return true
	}
	if set.set != checkpointsSet && status.Spec != nil && !selected(name, status.Spec.Keep) {
		return false // it was discarded
	}
	// If the folder that held the file still holds others, it did not go with that folder.
	folders := s.folders[replicaSet{set, replicaOf(name)}]
	if folders[folderOfKey(earlier.File.Key, name)] {
		return !mayHaveLostFiles(status, earlier.Attempt, false)
	}
	// In a bucket the keys change with each upload, so they cannot show that the folder is the same.
	if len(folders) > 0 && folderLasts(status) && !mayHaveLostFiles(status, earlier.Attempt, true) {
		return true
	}
	if !status.State.Final() || earlier.Attempt != latestAttempt(status) || mayHaveLostFiles(status, earlier.Attempt, true) {
		return false
	}
	// An empty list may come from a target that has lost the files, unless the job is known to have left none.
	leftNone := len(s.folders) == 0 && set.set == resultsSet && !status.Unpulled && status.ExitCode != nil && status.Params == nil
	return len(folders) > 0 || leftNone
}

// folderLasts reports whether each attempt goes on in the folder of the last.
func folderLasts(status *job.Status) bool {
	return status.Spec != nil && !status.Spec.Retry.Fresh && !status.Ephemeral
}

// isDisplaced reports whether the job has made a folder where a file was, or a file where one of its folders was.
func (s *pullSource) isDisplaced(key string) bool {
	for dir := path.Dir(key); dir != path.Dir(dir); dir = path.Dir(dir) {
		if s.keys[dir] {
			return true
		}
	}
	return s.keyFolders[key]
}

// mayHaveLostFiles reports whether files may have gone with a node since an attempt began.
// If they have moved, as from a pod to a bucket, any sudden end may have left some behind.
func mayHaveLostFiles(status *job.Status, since int, moved bool) bool {
	lost := func(state job.State, reason job.Reason) bool {
		if reason == job.ReasonPreempted || reason == job.ReasonOutOfMemory {
			return moved || state == job.Unknown
		}
		return state == job.Unknown || reason == job.ReasonLost || reason == job.ReasonSaveFailed
	}
	for _, attempt := range status.Attempts {
		lostReplica := slices.ContainsFunc(attempt.Replicas, func(r job.Replica) bool { return lost(r.State, r.Reason) })
		lostAny := lostReplica || lost(attempt.State, attempt.Reason)
		if attempt.Number >= since && lostAny {
			return true
		}
	}
	return lost(status.State, status.Reason)
}

func (s *pullSource) stillHas(ctx context.Context, file job.File) (bool, error) {
	err := s.job.keepTrying(ctx, func() error {
		content, err := s.job.Open(ctx, file, 0)
		if err != nil {
			return err
		}
		return content.Close()
	})
	if fetch.IsGone(err) {
		return false, nil
	}
	return err == nil, err
}
