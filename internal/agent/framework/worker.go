package framework

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

// workerVariable names the file that holds the replica's [worker].
const workerVariable = "STINT_WORKER"

const (
	// exitLostPeer is how Open MPI ends a process whose connection to another has closed.
	exitLostPeer = 14
	// lostPeerDelay holds back the report of that exit, so that the death of the other process is reported first.
	lostPeerDelay = 2 * time.Second

	exitTerminated = 128 + int(syscall.SIGTERM)
	// signalLag is how much later than its command a worker may learn of a signal to them both.
	signalLag = 100 * time.Millisecond

	// shortestLife is the least time that a worker lives under Open MPI. The mpirun of 5.0 can miss
	// the end of a process that exits before it has recorded the start, and then waits for ever.
	shortestLife = time.Second
)

// worker is what `stint-agent __worker` runs. The launcher starts that in place of the job's command,
// so it can neither change the arguments nor hide the exit code.
type worker struct {
	Argv []string
	Dir  string
	// Env restores the replica's variables over those that a launcher brings from its own node.
	Env map[string]string
	// Failures is the pipe of a [failureWatch].
	Failures string
	// MasterFile, when set, is where to note the address of rank 0, which the launcher tells only its workers.
	MasterFile string
	// Output, when set, is a pipe to the replica's log, and Roster a folder that lists running workers.
	Output, Roster string
}

// save writes the worker's file and names it in env. It returns the command that runs it.
func (w worker) save(r *replica) ([]string, error) {
	w.Dir = r.WorkDir
	r.env[workerVariable] = r.temp("worker.json")
	return []string{r.Agent, workerCommand}, saveJSON(r.env[workerVariable], w)
}

func runWorker(context.Context, []string) int {
	// Launchers signal the whole process group, so the command has these already.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1, syscall.SIGUSR2)
	stopped := make(chan os.Signal, 1)
	signal.Notify(stopped, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	oldEnough := time.After(shortestLife)

	var w worker
	if err := launch.ReadJSON(os.Getenv(workerVariable), &w); err != nil {
		return fail(job.ExitStint, fmt.Errorf("reading the worker's command: %w", err))
	}
	if w.MasterFile != "" && os.Getenv("LOCAL_RANK") == "0" {
		_ = saveJSON(w.MasterFile, os.Getenv("MASTER_ADDR")) // without it, the agent watches only its own launcher
	}
	code, err := w.run()
	if err != nil {
		code = fail(launch.ExitCannotRun, err)
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			code = launch.ExitNotFound
		}
	}
	lateSignal := code == exitTerminated && arrives(stopped)
	if lateSignal || len(stopped) > 0 {
		awaitGroup()
		return code
	}
	if code != 0 {
		if w.Output != "" && code == exitLostPeer {
			time.Sleep(lostPeerDelay)
		}
		restart, _ := strconv.Atoi(os.Getenv("TORCHELASTIC_RESTART_COUNT"))
		reportFailure(w.Failures, failure{Code: code, Restart: restart})
	}
	if os.Getenv("OMPI_COMM_WORLD_RANK") != "" {
		select {
		case <-oldEnough:
		case <-stopped:
		}
	}
	return code
}

// arrives reports whether a signal that has just ended the command reaches this process too.
func arrives(signals <-chan os.Signal) bool {
	select {
	case <-signals:
		return true
	case <-time.After(signalLag):
		return false
	}
}

// awaitGroup waits for a script that is still saving after its parent shell has died. Otherwise the
// launcher would consider the worker ended, and signal or kill the script.
func awaitGroup() {
	for len(proc.InGroup(os.Getpid())) > 1 {
		time.Sleep(signalLag)
	}
}

func (w worker) run() (int, error) {
	env := envvars.Parse(os.Environ())
	maps.Copy(env, w.Env)
	delete(env, workerVariable)
	env["PWD"] = w.Dir
	if err := errors.Join(os.Chdir(w.Dir), os.Setenv("PATH", env["PATH"])); err != nil {
		return 0, err
	}
	if w.Output != "" {
		leave, err := w.join()
		if err != nil {
			return 0, err
		}
		defer leave()
	}
	cmd := exec.Command(w.Argv[0], w.Argv[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) {
		cmd.Err = nil
	}
	// Descriptors that the launcher left open, such as MPICH's PMI_FD, are inherited too.
	cmd.Env = envvars.List(env)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return shell.ExitCode(cmd.ProcessState), nil
}

// join redirects the output to the replica's log, makes this process a group leader, and adds it to the roster.
func (w worker) join() (leave func(), err error) {
	output, err := os.OpenFile(w.Output, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	os.Stdout = output
	os.Stderr = output
	_ = syscall.Setpgid(0, 0) // this fails for a session leader, which already leads its group
	id, err := proc.Identify(os.Getpid())
	if err != nil {
		return nil, err
	}
	entry := filepath.Join(w.Roster, strconv.Itoa(id.PID))
	return func() { os.Remove(entry) }, saveJSON(entry, id)
}

// stopWorkers sends SIGTERM to the workers on a roster, and reports whether there were any.
func stopWorkers(roster string) (found bool) {
	entries, _ := os.ReadDir(roster) // The first worker makes it.
	for _, entry := range entries {
		var id proc.ID
		if launch.ReadJSON(filepath.Join(roster, entry.Name()), &id) == nil && id.Alive() {
			found = syscall.Kill(-id.PID, syscall.SIGTERM) == nil || found
		}
	}
	return found
}
