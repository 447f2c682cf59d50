package framework

import (
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/stintml/stint/internal/agent/launch"
)

// dask runs a scheduler and workers, which `Client()` finds with no arguments.
func dask(r *replica) (launch.Launch, error) {
	self, url, python := r.self(), "tcp://"+address(r.members[0], 0), r.Python(r.env)
	r.set("DASK_SCHEDULER_ADDRESS", url)
	scheduler := []string{python, "-m", "distributed.cli.dask_scheduler",
		"--host", self.Host, "--port", strconv.Itoa(self.Ports[0]), "--dashboard-address", address(self, 1)}

	procs := r.procs(r.Slot.Rank)
	worker := []string{python, "-m", "distributed.cli.dask_worker", url, "--host", self.Host, "--name", self.Name,
		"--nworkers", strconv.Itoa(procs), "--no-dashboard", "--local-directory", filepath.Join(r.TempDir, "dask")}
	if n := cores(r.Slot); n > 0 {
		worker = append(worker, "--nthreads", strconv.Itoa(max(n/procs, 1)))
	}
	if memory := resources(r.Slot).Memory; memory > 0 {
		worker = append(worker, "--memory-limit", fmt.Sprint(int64(memory)/int64(procs)))
	}
	return r.cluster(r.process(scheduler...), r.process(worker...), r.process(r.command...)), nil
}
