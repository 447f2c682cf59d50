package slurm

import (
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// table yields the lines of out that have n fields between bars. The last field takes the rest of its line.
func table(out string, n int) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for line := range strings.Lines(out) {
			fields := strings.SplitN(line, "|", n)
			for i := range fields {
				fields[i] = strings.TrimSpace(fields[i])
			}
			if len(fields) == n && !yield(fields) {
				return
			}
		}
	}
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// number returns 0 for text that is not a number, such as N/A.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// parseWaitStatus reads CODE:SIGNAL, as sacct prints it and squeue has since release 23.02. Earlier ones print what wait(2) gave.
func parseWaitStatus(text string) int {
	if code, signal, ok := strings.Cut(text, ":"); ok {
		return number(code)<<8 | number(signal)&0x7f
	}
	return number(text)
}

// parseTimeLimit reads [DAYS-][HOURS:]MINUTES:SECONDS, and gives 0 for no limit.
func parseTimeLimit(text string) time.Duration {
	days, clock, ok := strings.Cut(text, "-")
	if !ok {
		days = ""
		clock = text
	}
	seconds := 0
	for part := range strings.SplitSeq(clock, ":") {
		seconds = seconds*60 + number(part)
	}
	return time.Duration(number(days)*24*3600+seconds) * time.Second
}

// gresDetails may hold commas and colons of their own.
var gresDetails = regexp.MustCompile(`\([^)]*\)?`)

// parseGPUs reads a node's generic resources, such as gpu:a100:4(S:0-1),gpu:t4:2,shard:8.
func parseGPUs(gres string) (count int, types []string) {
	for item := range strings.SplitSeq(gresDetails.ReplaceAllString(gres, ""), ",") {
		fields := strings.Split(item, ":")
		if fields[0] != "gpu" {
			continue
		}
		if !isNumber(fields[len(fields)-1]) {
			fields = append(fields, "1")
		}
		count += number(fields[len(fields)-1])
		if len(fields) > 2 && fields[1] != "" {
			types = append(types, fields[1])
		}
	}
	return count, types
}

// trackedAmount reads one resource from a list such as cpu=4,mem=8G,gres/gpu=2.
func trackedAmount(list, resource string) int {
	for item := range strings.SplitSeq(list, ",") {
		if amount, ok := strings.CutPrefix(item, resource+"="); ok {
			return number(amount)
		}
	}
	return 0
}

// maxHosts bounds what one list of hosts expands to.
const maxHosts = 1 << 16

// hostPattern is one item of a list of hosts. A comma in brackets does not end it.
var hostPattern = regexp.MustCompile(`([^,\[]|\[[^\]]*\])+`)

// expandHosts turns n[01-03,7],rack[1-2]x[1-2] into names. It stops at an item that would give too many.
func expandHosts(list string) []string {
	var hosts []string
	for _, pattern := range hostPattern.FindAllString(list, -1) {
		names := []string{""}
		for part := range strings.SplitSeq(pattern, "]") {
			text, ranges, hasRanges := strings.Cut(part, "[")
			suffixes := []string{""}
			if hasRanges {
				suffixes = expandRanges(ranges)
			}
			if len(hosts)+len(names)*len(suffixes) > maxHosts {
				return hosts
			}
			var longer []string
			for _, name := range names {
				for _, suffix := range suffixes {
					if len(name)+len(text) < 256 {
						longer = append(longer, name+text+suffix)
					}
				}
			}
			names = longer
		}
		hosts = append(hosts, names...)
	}
	return hosts
}

func expandRanges(ranges string) []string {
	var all []string
	for item := range strings.SplitSeq(ranges, ",") {
		low, high, ok := strings.Cut(item, "-")
		if !ok {
			high = low
		}
		for n := number(low); n <= number(high) && len(all) <= maxHosts && len(low) < 10 && len(high) < 10; n++ {
			all = append(all, fmt.Sprintf("%0*d", len(low), n))
		}
	}
	return all
}
