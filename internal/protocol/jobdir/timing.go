package jobdir

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// foldTiming joins the timings of an attempt's records, which are in order of rank.
func foldTiming(records []Record, ended bool) (all job.Timing) {
	for _, record := range records {
		t := record.Timing
		if t.PlacedAt != nil && (all.PlacedAt == nil || t.PlacedAt.Before(*all.PlacedAt)) {
			all.PlacedAt = t.PlacedAt
		}
		if t.LastSeenAt != nil && (all.LastSeenAt == nil || t.LastSeenAt.After(*all.LastSeenAt)) {
			all.LastSeenAt = t.LastSeenAt
		}
		if t.Found != nil {
			all.Found = new(BetterSave(*cmp.Or(all.Found, t.Found), *t.Found))
		}
		if t.Loaded != nil {
			all.Loaded = new(BetterSave(*cmp.Or(all.Loaded, t.Loaded), *t.Loaded))
		}
		if all.FirstStep == 0 && all.LastStep == 0 {
			all.FirstStep = t.FirstStep
			all.LastStep = t.LastStep
		}
	}
	// Only an agent that saw the end counts its files.
	if !ended || len(records) > 0 && records[0].Counted {
		all.LastSeenAt = nil
	}
	return all
}

var (
	// A job writes these all the time, and resumes from none of them.
	logNames = []string{
		"*.log", "*.log.*", "log.txt", "*[._-]log.txt", "*.out", "*.err", "*.csv", "*.tsv", "*.jsonl", "*.tfevents.*", "*.wandb",
		"*.png", "*.jpg", "*.jpeg", "*.gif", "*.mp4", "*.pdf", "*.html", "*.pyc", "*.tmp", "*.lock", "core", "core.[0-9]*",
	}
	logFolders = []string{"wandb", "mlruns", ".aim", ".neptune"}

	checkpointTypes = []string{".pt", ".pth", ".safetensors", ".distcp", ".bin", ".pkl", ".npz", ".h5", ".keras", ".msgpack", ".joblib"}
	checkpointWords = []string{"checkpoint", "ckpt", "snapshot", "state"}
)

// IsLog reports whether a file's name shows that it is a report on the job's work, and not a save of it.
func IsLog(name string) bool {
	inLogFolder := slices.ContainsFunc(strings.Split(path.Dir(name), "/"), func(dir string) bool { return slices.Contains(logFolders, dir) })
	return inLogFolder || matchesAny(logNames, strings.ToLower(path.Base(name)))
}

// IsCheckpoint reports whether the name of a file that is no log shows that it is part of a checkpoint.
func IsCheckpoint(name string) bool {
	name = strings.ToLower(name)
	return slices.Contains(checkpointTypes, path.Ext(name)) ||
		slices.ContainsFunc(checkpointWords, func(word string) bool { return strings.Contains(name, word) })
}

// BetterSave returns the one that a job would resume from: a checkpoint before any other file, and then the newer.
func BetterSave(a, b job.Save) job.Save {
	better := b.Time.After(a.Time)
	if IsCheckpoint(a.Path) != IsCheckpoint(b.Path) {
		better = IsCheckpoint(b.Path)
	}
	if better {
		return b
	}
	return a
}
