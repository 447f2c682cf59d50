package framework

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/job"
)

// The files in TempDir that the agents outside and inside a container share.
const (
	handoffFile   = "contained.json"
	membersFile   = "members.json"
	pidFile       = "command.pid"
	leftoversFile = "leftovers.json"
	lifelineFile  = "lifeline"
	outerPipe     = "contained-failures"
)

const removeTimeout = 30 * time.Second

// handoff is what the agent passes to the agent inside the replica's container. The inner agent prepares and launches the
// command there, where the job's Python and mpirun are, so no runtime or framework has to know about containers.
type handoff struct {
	launch.Replica
	// Temp is the path that TempDir returns.
	Temp    string `json:"TempDir"`
	Env     map[string]string
	Members []launch.Member
}

func contain(ctx context.Context, r *launch.Replica, members []launch.Member, main launch.Process) (launch.Launch, error) {
	container, err := runtimes.NewContainer(ctx, r, main.Env)
	if err != nil {
		return launch.Launch{}, err
	}
	tempDir, err := r.TempDir()
	if err != nil {
		return launch.Launch{}, err
	}
	temp := func(name string) string { return filepath.Join(tempDir, name) }
	h := handoff{Replica: *r, Temp: tempDir, Env: container.Env, Members: members}
	h.Plan = new(*r.Plan)
	h.Plan.Site.Container = ""
	h.Limits = nil // the engine sets the container's
	if h.Slot.Role.Command.IsZero() {
		h.Slot.Role.Command = job.Args(main.Argv...)
	}
	if main.Dir != "" {
		h.WorkDir = main.Dir
	}
	if err := saveJSON(temp(handoffFile), h); err != nil {
		return launch.Launch{}, err
	}
	// The inner agent reads this pipe, and sees it close however this agent exits.
	lifeline, err := makePipe(temp(lifelineFile))
	if err != nil {
		return launch.Launch{}, err
	}
	var watch *failureWatch
	if _, err = lifeline.Write([]byte{0}); err == nil {
		watch, err = watchFailures(temp(outerPipe), 0)
	}
	if err != nil {
		lifeline.Close()
		return launch.Launch{}, err
	}
	result := watch.launch(launch.Process{Argv: append(container.Run, containedCommand, temp(handoffFile)), Env: main.Env, Forwards: true})
	result.Helper = isHelper(r)
	result.OnMembers = func(members []launch.Member) error { return saveJSON(temp(membersFile), members) }
	result.Leftovers = func() (names []string) {
		_ = launch.ReadJSON(temp(leftoversFile), &names) // there is no file if there were none
		return names
	}
	if container.Enter != nil {
		result.Enter = func(argv []string, terminal bool) []string {
			return slices.Concat(container.Enter(terminal), []string{r.Agent, enterCommand, temp(pidFile)}, argv)
		}
	}
	result.Close = func() {
		watch.close()
		lifeline.Close()
		os.Remove(lifeline.Name())
		// Even after a normal exit, the engine may have been killed before it removed the container.
		if container.Remove != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
			defer cancel()
			argv := append([]string{"/bin/sh", "-c", `"$@" 2>/dev/null`, "stint"}, container.Remove...)
			_, _ = r.Run(ctx, launch.Process{Argv: argv, Env: main.Env, Stdout: io.Discard})
		}
	}
	return result, nil
}
