package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/agent/batchscript"

	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/job"
)

// This file runs a command that is an sbatch script.

// placeScript makes the replica's command the script as it was at submit, and gives it Slurm's variables.
func (at *attempt) placeScript(ctx context.Context, env map[string]string) error {
	a := at.agent
	if a.plan.Spec.Sbatch == nil {
		return nil
	}
	bundle, err := a.openBundle(ctx, a.plan.Code.Script)
	if err != nil {
		return err
	}
	defer bundle.Close()
	text, err := archive.ReadText(ctx, bundle)
	if err != nil {
		return fmt.Errorf("reading the script: %w", err)
	}
	for _, name := range a.plan.Code.Folders {
		if err := os.MkdirAll(at.replica.Abs(name), 0o777); err != nil {
			return err
		}
	}
	args := a.slot.Role.Command.Args
	// The snapshot's own file runs where it is the same, because a script may look for others beside $0.
	path := at.replica.Abs(args[0])
	if own, _ := os.ReadFile(path); string(own) != text || !filepath.IsLocal(args[0]) || a.plan.Spec.InPlace {
		path, err = at.replica.WriteTemp(filepath.Join("script", filepath.Base(args[0])), []byte(text), 0o700)
		if err != nil {
			return err
		}
	}
	at.replica.Slot.Role.Command = job.Args(slices.Concat([]string{path}, args[1:])...)
	at.scriptEndsLast = trapsOnlyExit(text)
	at.replica.HasSlurm = a.platform.HasSlurm
	at.replica.ScriptDir = at.scriptDir()
	at.supervisor.SparesSrun.Store(true)
	batchscript.SetVariables(env, at.replica, a.params)
	return nil
}

// trapsOnlyExit reports whether a script has a trap for its exit and none for SIGTERM. Such a trap
// often copies files back from a temporary folder, which SIGTERM would have it do before they are saved.
func trapsOnlyExit(script string) (found bool) {
	for line := range strings.Lines(script) {
		words := strings.Fields(line)
		if slices.Contains(words, "TERM") || slices.Contains(words, "SIGTERM") || slices.Contains(words, "trap") && slices.Contains(words, "15") {
			return false
		}
		found = found || slices.Contains(words, "trap") && slices.Contains(words, "EXIT")
	}
	return found
}

func (a *agent) scriptOptions() sbatch.Options { return a.plan.Spec.Sbatch.Options }

// scriptDir returns the folder that --chdir names. A path in the user's folder leads to the job's copy.
func (at *attempt) scriptDir() string {
	dir := at.agent.scriptOptions().Value("chdir")
	if own, ok := at.inCopy(dir); ok {
		return own
	}
	if _, err := os.Stat(dir); err != nil && filepath.IsAbs(dir) && !at.replica.HasSlurm {
		at.warn(fmt.Errorf("there is no %s here, so the script started in the job's folder, whatever its --chdir says", dir))
		dir = ""
	}
	return at.replica.Abs(dir)
}

// connectScript has a script read and write the files that it asked for. All that it prints goes to the log as well.
func (at *attempt) connectScript(c *supervise.Command) error {
	if at.agent.plan.Spec.Sbatch == nil {
		return nil
	}
	c.EndsLast = at.scriptEndsLast
	options := at.agent.scriptOptions()
	host, _ := os.Hostname() // %N may then be empty
	host, _, _ = strings.Cut(host, ".")
	pathOf := func(pattern string) string {
		name := sbatch.FileName(pattern, cmp.Or(at.env["SLURMD_NODENAME"], host), at.env)
		if pattern == "none" {
			return os.DevNull
		} else if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(at.replica.ScriptDir, name)
	}
	standard := "slurm-%j.out"
	if at.env[sbatch.TaskKey] != "" {
		standard = "slurm-%A_%a.out"
	}
	stdout := pathOf(cmp.Or(options.Value("output"), standard))
	var err error
	c.Stdout, err = at.teeTo(stdout)
	c.Stderr = c.Stdout
	if err == nil && options.Value("error") != "" && pathOf(options.Value("error")) != stdout {
		c.Stderr, err = at.teeTo(pathOf(options.Value("error")))
	}
	if err == nil && options.Value("input") != "" {
		c.Stdin, err = os.Open(pathOf(options.Value("input")))
		at.scriptFiles = append(at.scriptFiles, func() { c.Stdin.Close() })
	}
	return err
}

// teeTo returns a pipe whose content goes to a file and to the log. A file that cannot be written does not stop the job, since the log has it all.
func (at *attempt) teeTo(path string) (*os.File, error) {
	// An empty or ignored folder, as logs/ often is, is not in the snapshot. A cluster's path is not made on another machine.
	if at.replica.HasSlurm || strings.HasPrefix(path, at.replica.WorkDir+"/") {
		_ = os.MkdirAll(filepath.Dir(path), 0o777) // opening the file reports it
	}
	// A later attempt keeps what the earlier ones printed.
	appends := at.number > 1 || at.agent.scriptOptions().Value("open-mode") == "append"
	file, err := batchscript.OpenOutput(path, appends)
	if err != nil {
		at.warn(fmt.Errorf("the script's output is only in `stint logs`: %w", err))
		return at.output.pipe, nil
	}
	pump, err := supervise.PipeTo(io.MultiWriter(at.output, warningWriter{file, at}))
	if err != nil {
		file.Close()
		return nil, err
	}
	at.scriptFiles = append(at.scriptFiles, func() {
		pump.Close()
		at.warn(describe("the script's output file may be incomplete", file.Close()))
	})
	return pump.Input, nil
}

// warningWriter turns a failure to write into a warning of the attempt's.
type warningWriter struct {
	io.Writer
	at *attempt
}

func (w warningWriter) Write(p []byte) (int, error) {
	_, err := w.Writer.Write(p)
	w.at.warn(describe("the script's output file is incomplete", err))
	return len(p), nil
}

// scriptSignal returns the signal that a script is to get in place of one that the agent got.
// The batch step could not tell a SIGTERM for the script from a stop, so --signal=B:... always asks Slurm for SIGUSR1.
func (a *agent) scriptSignal(sig syscall.Signal) syscall.Signal {
	if a.plan.Spec.Sbatch == nil || sig != syscall.SIGUSR1 {
		return sig
	}
	asked := sbatch.ParseSignal(a.scriptOptions().Value("signal"))
	number, _ := strconv.Atoi(asked.Name) // it may be a name
	if !asked.ToScript {
		return sig
	}
	return cmp.Or(unix.SignalNum("SIG"+asked.Name), syscall.Signal(number), sig)
}
