package progress

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

var (
	// logNames match the files that a job writes whether or not it gets anywhere.
	// Unlike [jobdir.IsLog] they leave in tables and images, which are all that an inference job makes.
	logNames = []string{
		"*.log", "*.log.[0-9]*", "*.out", "*.err", "*.[oe][0-9]*", "log", "log.*", "log[-_.]*.txt", "*[-_.]log.txt", "stdout*", "stderr*",
		"*.tfevents.*", "hparams.yaml", "*.pt.trace.json*", "*.pyc", "*.tmp", "*.lock", "*.pid", "core", "core.[0-9]*", ".nfs*",
	}
	// logFolders hold nothing else but weights, which some projects save beside their logs.
	logFolders = []string{
		"log", "logs", "wandb", "mlruns", ".hydra", ".aim", ".neptune", ".cometml-runs", "lightning_logs", "tensorboard", "tb_logs",
		".git", ".cache", "__pycache__",
	}
)

func isLog(name string) bool {
	folder, base := path.Split(name)
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, base) // the patterns are well formed
		return matched
	}
	if slices.ContainsFunc(logNames, matches) {
		return true
	}
	inLogFolder := slices.ContainsFunc(strings.Split(folder, "/"), func(part string) bool { return slices.Contains(logFolders, part) })
	isSaved := jobdir.IsCheckpoint(name) || path.Ext(base) == ".zip"
	return inLogFolder && !isSaved
}

func withoutLogs(files []File) []File {
	return slices.DeleteFunc(slices.Clone(files), func(f File) bool { return isLog(f.Name) })
}

// Series is the files whose names differ only in numbers, as those in checkpoint-500 and checkpoint-1000 do.
type Series struct {
	Count int `json:"count"`
	// Highest holds the numbers in the last name.
	Highest []uint64 `json:"highest,omitempty"`
}

// perRun matches the parts of a path that differ each time that a script is started.
var perRun = sync.OnceValue(func() *regexp.Regexp {
	const month = `(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)`
	return regexp.MustCompile(strings.Join([]string{
		`(?:^|/)(?:(?:version|run|exp|train)[-_]?\d*/)+`,      // Lightning's and Ultralytics' next free folder
		`(?:offline-)?run-\d{8}_\d{6}-\w+`,                    // W&B's run
		`[0-9a-f][0-9a-f-]{30,}[0-9a-f]/`,                     // MLflow's run, or a UUID
		`/[0-9a-z]{8}/checkpoints/`,                           // Lightning's folder for a W&B run
		`20\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:[-_T/ ]?\d{4,6})?`, // a date
		month + `\d\d`,
		`[0-2]\d[-_:.][0-5]\d[-_:.][0-5]\d`, // a time of day
		`[12]\d{9}(?:\d{3})?`,               // the time in seconds or milliseconds
		`\d+\.\d+`,                          // a score, as in val_loss=0.42
		`-v\d+\b`,                           // Lightning's way round a name that is taken
	}, "|"))
})

func withoutRun(name string) string { return perRun().ReplaceAllString(name, "") }

var number = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\d+`) })

var stepInPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(?:epoch|step|iter|iteration|checkpoint|ckpt)s?[-_=./]?#`)
})

// beforeSteps returns the numbers of a name that come before its step or epoch, such as that of a fold.
func beforeSteps(pattern string, numbers []uint64) []uint64 {
	if at := stepInPattern().FindStringIndex(pattern); at != nil {
		return numbers[:min(strings.Count(pattern[:at[0]], "#"), len(numbers))]
	}
	return numbers
}

// seriesOf groups files by their pattern. Those that differ only in what is new for each run count as one.
func seriesOf(files []File) map[string]Series {
	all := map[string]Series{}
	counted := map[string]bool{}
	for _, file := range files {
		name := withoutRun(file.Name)
		if file.Checkpoint {
			name = "/" + name
		}
		if counted[name] {
			continue
		}
		counted[name] = true
		var numbers []uint64
		pattern := number().ReplaceAllStringFunc(name, func(digits string) string {
			n, _ := strconv.ParseUint(digits, 10, 64) // one that is too long counts as the highest
			numbers = append(numbers, n)
			return "#"
		})
		pattern = strings.ToValidUTF8(pattern, "?") // it is stored as JSON
		series := all[pattern]
		series.Count++
		if slices.Compare(numbers, series.Highest) > 0 {
			series.Highest = numbers
		}
		all[pattern] = series
	}
	return all
}
