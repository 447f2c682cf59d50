package batchscript

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/specfile/sbatch"
)

// run starts the step's tasks, and returns the highest of their exit codes.
func (s *step) run(ctx context.Context) (int, error) {
	shared := &ledger{dir: cmp.Or(s.env[stateVariable], os.TempDir())}
	defer shared.release()
	id, err := shared.nextStep()
	if err == nil {
		err = s.reserve(ctx, shared)
	}
	if err != nil {
		return 1, err
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2)
	ctx, killAll := context.WithCancel(ctx)
	defer killAll()

	outputs := &outputs{files: map[string]*os.File{}}
	defer outputs.close()
	var tasks []*exec.Cmd
	for task := range s.tasks {
		cmd, err := s.start(ctx, outputs, id, task)
		if errors.Is(err, exec.ErrNotFound) {
			// Slurm's task ends with the number of the error.
			return int(syscall.ENOENT), err
		} else if err != nil {
			return 1, err
		}
		tasks = append(tasks, cmd)
	}
	go func() {
		for sig := range signals {
			for _, cmd := range tasks {
				_ = cmd.Process.Signal(sig) // it may have ended
			}
		}
	}()
	value, given := s.options.Lookup("kill-on-bad-exit")
	killsOnFailure := given && value != "0" || !given && s.env["SLURM_KILL_BAD_EXIT"] == "1"
	var ended sync.WaitGroup
	var mu sync.Mutex
	highest := 0
	for task, cmd := range tasks {
		ended.Go(func() {
			code := waitFor(cmd, task)
			mu.Lock()
			defer mu.Unlock()
			highest = max(highest, code)
			if code != 0 && killsOnFailure {
				killAll()
			}
		})
	}
	ended.Wait()
	return highest, nil
}

func waitFor(cmd *exec.Cmd, task int) int {
	_ = cmd.Wait() // its state says more
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	code := status.ExitStatus()
	var killer syscall.Signal
	if status.Signaled() {
		killer = status.Signal()
		code = 128 + int(killer)
	}
	if code != 0 {
		fmt.Fprintf(os.Stderr, "srun: error: task %d %s\n", task, launch.DescribeExit(code, killer))
	}
	return code
}

func (s *step) start(ctx context.Context, outputs *outputs, id, task int) (*exec.Cmd, error) {
	env := s.taskEnv(id, task)
	dir := s.options.Value("chdir")
	program := s.argv[0]
	// srun also finds a program in the working directory.
	if _, err := exec.LookPath(program); err != nil && !strings.Contains(program, "/") {
		if _, err := exec.LookPath("./" + filepath.Join(dir, program)); err == nil {
			program = "./" + program
		}
	}
	cmd := exec.CommandContext(ctx, program, s.argv[1:]...)
	cmd.Env = envvars.List(env)
	cmd.Dir = dir
	// A process that a task left running may keep its output open.
	cmd.WaitDelay = time.Second
	if task == 0 {
		cmd.Stdin = os.Stdin
	}
	label := ""
	if s.options.Has("label") {
		label = fmt.Sprintf("%*d: ", len(strconv.Itoa(s.tasks-1)), task)
	}
	open := func(pattern string, own *os.File) (io.Writer, error) {
		if pattern != "" && pattern != "all" {
			pattern = sbatch.FileName(pattern, node, env)
			return outputs.open(pattern, s.options.Value("open-mode") == "append", label)
		}
		return outputs.labelled(own, label), nil
	}
	var outErr, errErr error
	cmd.Stdout, outErr = open(s.options.Value("output"), os.Stdout)
	cmd.Stderr, errErr = open(cmp.Or(s.options.Value("error"), s.options.Value("output")), os.Stderr)
	if err := cmp.Or(outErr, errErr); err != nil {
		return nil, err
	}
	return cmd, cmd.Start()
}

// outputs holds the files and pipes that the tasks of a step write to.
type outputs struct {
	files   map[string]*os.File
	pipes   []io.Closer
	copying sync.WaitGroup
}

func (o *outputs) open(name string, appends bool, label string) (io.Writer, error) {
	if name == "none" {
		name = os.DevNull
	}
	if o.files[name] == nil {
		file, err := OpenOutput(name, appends)
		if err != nil {
			return nil, err
		}
		o.files[name] = file
	}
	return o.labelled(o.files[name], label), nil
}

// labelled returns a writer that puts a label, if there is one, before each line.
func (o *outputs) labelled(file *os.File, label string) io.Writer {
	if label == "" {
		return file
	}
	from, to := io.Pipe()
	o.pipes = append(o.pipes, to)
	o.copying.Go(func() {
		lines := bufio.NewReader(from)
		for {
			// A line that overflows the buffer is cut, as srun cuts it.
			line, err := lines.ReadSlice('\n')
			if len(line) > 0 {
				fmt.Fprintf(file, "%s%s\n", label, strings.TrimSuffix(string(line), "\n"))
			}
			if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
	})
	return to
}

func (o *outputs) close() {
	for _, pipe := range o.pipes {
		pipe.Close()
	}
	o.copying.Wait()
	for _, file := range o.files {
		file.Close()
	}
}

// OpenOutput opens a file that a script or a step has asked its output to go to.
func OpenOutput(path string, appends bool) (*os.File, error) {
	// Several tasks may write to one file, so each write goes to its end.
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !appends {
		flags |= os.O_TRUNC
	}
	return os.OpenFile(path, flags, 0o666)
}
