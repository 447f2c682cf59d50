package agent

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// countOOMKills returns how many processes the kernel has killed for want of
// memory in this one's control group, or 0 where that cannot be read.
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
		// The nearest group that accounts memory counts. A container sees its own at the top.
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
