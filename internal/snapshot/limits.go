package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/job"
)

// limits bounds what is shipped. count includes folders.
type limits struct {
	size, count int64
	advice      string
}

var (
	codeLimits = limits{size: 1 << 30, count: 200_000,
		advice: "List what the job does not need in .stintignore and pass data with --input PATH, " +
			"or choose another folder with --workdir DIR. --in-place and --no-workdir make no copy"}
	inputLimits = limits{size: 100 << 30, count: 1_000_000,
		advice: "Put the data where the target can read it, and pass that as s3://, pvc://, oci:// or remote:/path"}
)

// usage is the share of one file or folder in a snapshot.
type usage struct {
	name        string
	size, count int64
}

// refusal explains why the tree at top is not shipped.
func (w *walker) refusal(top *folder) error {
	size := w.size.Load()
	count := w.count.Load()
	atLeast := ""
	if w.cutShort.Load() {
		atLeast = "at least "
	}
	weight := func(u usage) int64 { return u.size }
	var message strings.Builder
	switch {
	case size > w.limits.size:
		fmt.Fprintf(&message, "%s holds %s%s, over the limit of %s", w.root, atLeast, formatSize(size), formatSize(w.limits.size))
	case count > w.limits.count:
		fmt.Fprintf(&message, "%s holds %s%d files, over the limit of %d", w.root, atLeast, count, w.limits.count)
		weight = func(u usage) int64 { return u.count }
	default:
		fmt.Fprintf(&message, "%s is your home folder, which is shipped only if it has a %s (the limit is then %s)",
			w.root, stintIgnoreName, formatSize(w.limits.size))
	}
	var parts []usage
	for _, e := range top.entries {
		parts = append(parts, usage{e.path, e.stat.size, 1})
	}
	for _, child := range top.children {
		parts = append(parts, measure(child, weight))
	}
	slices.SortStableFunc(parts, func(a, b usage) int { return cmp.Compare(weight(b), weight(a)) })
	message.WriteString(".")
	for i, part := range parts[:min(len(parts), 5)] {
		if i == 0 {
			message.WriteString(" The largest:")
		}
		quoted := strconv.Quote(part.name)
		fmt.Fprintf(&message, "\n  %10s  %s", formatSize(part.size), quoted[1:len(quoted)-1])
		if part.count > 1 {
			fmt.Fprintf(&message, " (%d files)", part.count)
		}
	}
	return job.Errorf(job.ErrInvalid, "%s\n%s", message.String(), w.limits.advice)
}

// measure totals a folder, and names the part of it that accounts for nearly all.
func measure(f *folder, weight func(usage) int64) usage {
	total := usage{name: f.path, size: sizeOf(f.entries), count: int64(len(f.entries))}
	largest := usage{}
	for _, child := range f.children {
		part := measure(child, weight)
		total.size += part.size
		total.count += part.count
		if weight(part) > weight(largest) {
			largest = part
		}
	}
	if weight(largest) > 0 && weight(largest) >= weight(total)-weight(total)/100 {
		total.name = largest.name
	}
	return total
}

func formatSize(size int64) string {
	value := float64(size)
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for value >= 1024 && len(units) > 1 {
		value /= 1024
		units = units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + units[0]
}
