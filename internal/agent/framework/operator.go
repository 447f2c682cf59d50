package framework

import (
	"path/filepath"
	"slices"
	"strconv"

	"github.com/stintml/stint/internal/agent/launch"
)

// operatorLaunch runs the command under the launcher that the site names, which
// gets its peers from a Kubernetes operator.
func operatorLaunch(r *replica) (launch.Launch, error) {
	site := r.Plan.Site.Launcher
	if len(site) == 0 || r.calls(filepath.Base(site[0])) {
		return r.unchanged(), nil
	}
	flags := []string{"--nproc-per-node=" + strconv.Itoa(r.procs(r.Slot.Rank)), "--no-python"}
	return underLauncher(r, slices.Concat(site, flags), alwaysRestarts)
}
