package framework

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/jobkey"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/rsh"
	"github.com/stintml/stint/job"
)

// scheduler is the Spark master or Dask scheduler that `stint-agent __await` waits for before it runs a
// command. Both frameworks retry by themselves, but slowly and with alarming logs.
type scheduler struct {
	Address string
	Timeout time.Duration
	// Key is set if the scheduler uses TLS, because it logs a warning for a connection without a handshake.
	Key []byte
}

// runAwait takes FILE COMMAND...
func runAwait(ctx context.Context, args []string) int {
	var s scheduler
	if err := loadArgument(args, &s); err != nil || len(args) < 2 {
		return fail(job.ExitStint, cmp.Or(err, errors.New("there is no command to run")))
	}
	return execProgram(args[1:], func() error { return s.await(ctx) })
}

func (s scheduler) await(ctx context.Context) error {
	conn, err := rsh.Await(ctx, s.Address, s.Timeout)
	if err != nil {
		return fmt.Errorf("the job's scheduler did not come up within %s: %w", s.Timeout, err)
	}
	defer conn.Close()
	if config, err := jobkey.Config(s.Key, "stint-await"); err == nil {
		// If the scheduler sends no greeting, the command will report why.
		_ = conn.SetDeadline(time.Now().Add(greetingTime))
		secure := tls.Client(conn, config)
		_, _ = secure.Read(make([]byte, 1))
		secure.Close()
	}
	return nil
}

const greetingTime = 10 * time.Second

// computes reports whether a member runs a Spark or Dask worker. A main or
// launcher replica beside workers only coordinates.
func computes(m launch.Member, members []launch.Member) bool {
	chiefAlone := m.Rank == 0 && len(inRoles(members, job.RoleWorker)) == 0
	return m.Role == job.RoleWorker || chiefAlone
}

// cluster has rank 0 run the master and the driver, and every computing replica a worker. tlsKey may be nil.
func (r *replica) cluster(tlsKey []byte, master, worker, driver launch.Process) (launch.Launch, error) {
	file := r.temp("scheduler.json")
	if err := saveJSON(file, scheduler{address(r.members[0], 0), r.Plan.Spec.StartDeadline(), tlsKey}); err != nil {
		return launch.Launch{}, err
	}
	await := []string{r.Agent, awaitCommand, file}
	worker.Argv = slices.Concat(await, worker.Argv)
	driver.Argv = slices.Concat(await, driver.Argv)
	if r.Slot.Rank != 0 {
		return launch.Launch{Main: worker}, nil
	}
	result := launch.Launch{Main: driver, Services: []launch.Process{master}}
	if computes(r.self(), r.members) {
		result.Services = append(result.Services, worker)
	}
	return result, nil
}
