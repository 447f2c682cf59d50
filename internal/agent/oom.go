package agent

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// countOOMKills returns the number of out-of-memory kills in this process's control group, or 0 if that cannot be read.
func countOOMKills() int {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	return oomKillsIn("/sys/fs/cgroup", string(groups))
}

func oomKillsIn(mount, groups string) int {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		var base, file string
		switch {
		case len(fields) < 3:
			continue
		case fields[1] == "":
			base = mount
			file = "memory.events"
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			base = path.Join(mount, "memory")
			file = "memory.oom_control"
		default:
			continue
		}
		// Use the nearest group that tracks memory. A container sees its own group at the top.
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			if data, err := os.ReadFile(path.Join(base, group, file)); err == nil {
				_, rest, _ := strings.Cut("\n"+string(data), "\noom_kill ")
				number, _, _ := strings.Cut(rest, "\n")
				count, _ := strconv.Atoi(number)
				return count
			}
			if group == "/" {
				break
			}
		}
	}
	return 0
}
