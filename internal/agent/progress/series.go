package progress

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

// nameSigns is what the names of an attempt's files show beside the earlier ones.
type nameSigns struct {
	// grown means that a series reached a higher number, or gained outputs.
	grown bool
	// anotherRun names what a script that starts over would also add: one folder, or one checkpoint.
	anotherRun string
	// kinds counts the new kinds of file, and outputs those of them that are not named like checkpoints.
	kinds, outputs int
}

// advanceSeries compares the files with those of earlier attempts. written are this attempt's.
// resumed is false if there is a sign that it did not. fromZero means that the log says so too.
func (m *Mark) advanceSeries(files, written []File, resumed, fromZero bool) (s nameSigns) {
	if m.Series == nil {
		m.Series = map[string]Series{}
	}
	suspect := map[string]string{}
	if !resumed {
		for folder, inside := range loneNewFolders(files, written) {
			for pattern := range seriesOf(inside) {
				suspect[pattern] = folder
			}
		}
	}
	for pattern, now := range seriesOf(files) {
		before, known := m.Series[pattern]
		higher := slices.Compare(now.Highest, before.Highest) > 0
		nextRound := slices.Compare(beforeSteps(pattern, now.Highest), beforeSteps(pattern, before.Highest)) > 0
		// An attempt that began from zero may reach a later step by being faster.
		laterStep := higher && !nextRound && !fromZero
		// Outputs may come in any order, but a checkpoint of an earlier step is no gain.
		isCheckpoint := jobdir.IsCheckpoint(pattern)
		more := now.Count > before.Count && !isCheckpoint
		run := suspect[pattern]
		if run == "" && !resumed && known && isCheckpoint && now.Count == before.Count+1 {
			run = strings.TrimPrefix(pattern, "/")
		}
		switch {
		case known && laterStep:
			s.grown = true
		case known && !nextRound && !more:
		case run != "" && !partOfWork().MatchString(run):
			s.anotherRun = max(s.anotherRun, run)
		case known:
			s.grown = true
		default:
			s.kinds++
			if !isCheckpoint {
				s.outputs++
			}
		}
		if !higher {
			now.Highest = before.Highest
		}
		m.Series[pattern] = Series{Count: max(now.Count, before.Count), Highest: now.Highest}
	}
	return s
}

// partOfWork matches a name whose number is that of a part of the job, and not of a run of it.
var partOfWork = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(?:fold|seed|shard|split|part|chunk|task|stage|trial)[-_=]?[\d#]`)
})

// loneNewFolders returns the written files by the folder that the attempt made for them, if it made no other beside that one.
func loneNewFolders(files, written []File) map[string][]File {
	isWritten := map[string]bool{}
	for _, file := range written {
		isWritten[file.key()] = true
	}
	old := map[string]bool{".": true, "/": true}
	for _, file := range files {
		for folder := path.Dir(file.key()); !isWritten[file.key()] && !old[folder]; folder = path.Dir(folder) {
			old[folder] = true
		}
	}
	made := map[string][]File{}
	beside := map[string]int{}
	for _, file := range written {
		top := ""
		for folder := path.Dir(file.key()); !old[folder]; folder = path.Dir(folder) {
			top = folder
		}
		if top == "" {
			continue
		}
		if made[top] == nil {
			beside[path.Dir(top)]++
		}
		made[top] = append(made[top], file)
	}
	maps.DeleteFunc(made, func(folder string, _ []File) bool { return beside[path.Dir(folder)] > 1 })
	return made
}
