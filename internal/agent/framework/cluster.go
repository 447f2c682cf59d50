package framework

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/rsh"
	"github.com/stintml/stint/job"
)

// after returns p, delayed until address takes connections. Spark and Dask
// retry by themselves, but slowly and with alarming logs.
func (r *replica) after(address string, p launch.Process) launch.Process {
	p.Argv = slices.Concat([]string{r.Agent, awaitCommand, address, r.Plan.Spec.StartDeadline().String()}, p.Argv)
	return p
}

// runAwait takes ADDRESS TIMEOUT COMMAND...
func runAwait(ctx context.Context, args []string) int {
	if len(args) < 3 {
		return fail(job.ExitStint, errors.New("this subcommand is for the agent's own use, and takes an address, a time limit and a command"))
	}
	patience, err := time.ParseDuration(args[1])
	if err != nil {
		return fail(job.ExitStint, err)
	}
	program, err := exec.LookPath(args[2])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return fail(launch.ExitNotFound, err)
	}
	conn, err := rsh.Await(ctx, args[0], patience)
	if err != nil {
		return fail(job.ExitStint, fmt.Errorf("the job's scheduler did not come up within %s: %w", patience, err))
	}
	conn.Close()
	return fail(launch.ExitCannotRun, syscall.Exec(program, args[2:], os.Environ()))
}

// computes reports whether a member runs a Spark or Dask worker. A main or
// launcher replica beside workers only coordinates.
func computes(m launch.Member, members []launch.Member) bool {
	return m.Role == job.RoleWorker || len(inRoles(members, job.RoleWorker)) == 0 && m.Rank == 0
}

// cluster has rank 0 run the scheduler and the driver, and every computing replica a worker.
func (r *replica) cluster(scheduler, worker, driver launch.Process) launch.Launch {
	leader := address(r.members[0], 0)
	if r.Slot.Rank != 0 {
		return launch.Launch{Main: r.after(leader, worker)}
	}
	result := launch.Launch{Main: r.after(leader, driver), Services: []launch.Process{scheduler}}
	if computes(r.self(), r.members) {
		result.Services = append(result.Services, r.after(leader, worker))
	}
	return result
}
