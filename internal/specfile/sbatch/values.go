package sbatch

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/job"
)

// largest bounds each number, so that no product of two overflows.
const largest = 1 << 24

func parseCount(text string) (int, bool) {
	n, err := strconv.Atoi(text)
	return n, err == nil && n >= 0 && n <= largest
}

// ParseTime reads a time limit, which Slurm rounds up to minutes. It returns 0 for no limit.
func ParseTime(text string) (time.Duration, error) {
	if slices.Contains([]string{"-1", "INFINITE", "UNLIMITED"}, strings.ToUpper(text)) {
		return 0, nil
	}
	days, clock, hasDays := strings.Cut(text, "-")
	parts := strings.Split(text, ":")
	units := []int{60, 1}
	if hasDays {
		parts = append([]string{days}, strings.Split(clock, ":")...)
		units = []int{86400, 3600, 60, 1}
	} else if len(parts) > len(units) {
		units = []int{3600, 60, 1}
	}
	const century = 100 * 365 * 86400
	seconds := 0
	for i, part := range parts {
		n, ok := parseCount(part)
		if !ok || i >= len(units) {
			return 0, fmt.Errorf("%q is no time: write MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS", text)
		}
		seconds = min(seconds+n*units[i], century)
	}
	return time.Duration((seconds+59)/60) * time.Minute, nil
}

// ParseSize reads an amount of memory or disk. Slurm's units are powers of 1024, and a bare number is mebibytes.
func ParseSize(text string) (job.Bytes, error) {
	digits := strings.TrimRight(text, "KMGTBkmgtib")
	units := map[string]job.Bytes{"": job.MiB, "K": job.KiB, "M": job.MiB, "G": 1 << 30, "T": 1 << 40}
	suffix := strings.ToUpper(text[len(digits):])
	if len(suffix) > 1 {
		suffix = strings.TrimSuffix(strings.TrimSuffix(suffix, "B"), "I")
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	unit, known := units[suffix]
	if err != nil || !known || n < 0 || job.Bytes(n) > 1<<50/unit {
		return 0, fmt.Errorf("%q is no size: write a whole number and K, M, G or T", text)
	}
	return job.Bytes(n) * unit, nil
}

// Mebibytes writes a size as Slurm takes it, rounded up. It returns "" for 0.
func Mebibytes(size job.Bytes) string {
	if size == 0 {
		return ""
	}
	return strconv.FormatInt(int64((size+job.MiB-1)/job.MiB), 10) + "M"
}

// Array is the value of --array.
type Array struct {
	// Indexes are sorted, and each is there once.
	Indexes []int
	// MaxParallel is the number after %, or 0.
	MaxParallel int
}

// ParseArray reads a value such as 0-15:4,20%2.
func ParseArray(text string) (Array, error) {
	bad := fmt.Errorf("%q is no list of indexes: write one such as 0-9, 1,3,5 or 0-99:10, with %%N after it to run N at once", text)
	list, limit, limited := strings.Cut(text, "%")
	var array Array
	var ok bool
	if array.MaxParallel, ok = parseCount(limit); limited && !ok {
		return Array{}, bad
	}
	for item := range strings.SplitSeq(strings.Trim(list, "[]"), ",") {
		span, stepText, stepped := strings.Cut(item, ":")
		if !stepped {
			stepText = "1"
		}
		firstText, lastText, ranged := strings.Cut(span, "-")
		if !ranged {
			lastText = firstText
		}
		first, firstOK := parseCount(firstText)
		last, lastOK := parseCount(lastText)
		step, _ := parseCount(stepText)
		if !firstOK || !lastOK || step < 1 || step > largest || first > last {
			return Array{}, bad
		}
		for index := first; index <= last; index += step {
			if len(array.Indexes) == job.MaxTrials {
				return Array{}, fmt.Errorf("the array has more than %d tasks, which is the limit: split it", job.MaxTrials)
			}
			array.Indexes = append(array.Indexes, index)
		}
	}
	slices.Sort(array.Indexes)
	array.Indexes = slices.Compact(array.Indexes)
	return array, nil
}

// Signal is the value of --signal.
type Signal struct {
	// ToScript means that the script's own shell gets it. Otherwise the tasks of srun do.
	ToScript bool
	// Name is a number, or a name without SIG.
	Name string
	// Ahead is how long before the time limit it is due.
	Ahead time.Duration
}

// ParseSignal reads [R][B]:SIGNAL[@SECONDS]. sbatch refuses one that is malformed.
func ParseSignal(text string) Signal {
	flags, rest, found := strings.Cut(strings.ToUpper(text), ":")
	if !found {
		flags, rest = "", flags
	}
	name, text, _ := strings.Cut(rest, "@")
	seconds, given := parseCount(text)
	if !given {
		seconds = 60
	}
	return Signal{ToScript: strings.Contains(flags, "B"), Name: strings.TrimPrefix(name, "SIG"), Ahead: time.Duration(seconds) * time.Second}
}
