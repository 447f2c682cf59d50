package framework

import (
	"path/filepath"
	"slices"
	"strconv"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/job"
)

// operatorLaunch runs the command under the launcher that the site names, which
// gets its peers from a Kubernetes operator.
func operatorLaunch(r *replica) (launch.Launch, error) {
	site := r.Plan.Site.Launcher
	switch {
	case len(site) == 0:
		return r.asTyped(), nil
	case r.Plan.Spec.Framework == job.Spark:
		return launch.Launch{Main: r.process(slices.Concat(site, sparkArgs(r))...)}, nil
	case r.calls(filepath.Base(site[0])):
		return r.asTyped(), nil
	}
	flags := []string{"--nproc-per-node=" + strconv.Itoa(r.procs(r.Slot.Rank)), "--no-python"}
	return underLauncher(r, slices.Concat(site, flags), alwaysRestarts)
}
