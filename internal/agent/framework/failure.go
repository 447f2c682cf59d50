package framework

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/stintml/stint/internal/agent/launch"
)

// failure is a worker's report that its command failed.
type failure struct {
	Code int
	// Restart counts how often the launcher has restarted its workers.
	Restart int
}

// alwaysRestarts is the value of tolerated for a launcher that decides by itself when to give up.
const alwaysRestarts = -1

// failureWatch receives the failures of a replica's workers, through a named pipe.
type failureWatch struct {
	path   string
	pipe   *os.File
	failed chan int
	done   chan struct{}
	// tolerated is how many times the launcher may restart failed workers before the replica fails.
	tolerated int

	mutex sync.Mutex
	// first is the first failure since the launcher's latest restart. failedStarts counts the starts that had a failure.
	first        failure
	failedStarts int
}

func watchFailures(path string, tolerated int) (*failureWatch, error) {
	pipe, err := makePipe(path)
	if err != nil {
		return nil, err
	}
	w := &failureWatch{path: path, pipe: pipe, failed: make(chan int, 1), done: make(chan struct{}), tolerated: tolerated}
	go w.listen()
	return w, nil
}

// makePipe makes a named pipe and opens both its ends, which does not block.
func makePipe(path string) (*os.File, error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, fmt.Errorf("making the pipe %s: %w", path, err)
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

// listen reads until an empty line.
func (w *failureWatch) listen() {
	defer close(w.done)
	defer w.pipe.Close()
	for lines := bufio.NewScanner(w.pipe); lines.Scan() && len(lines.Bytes()) > 0; {
		var f failure
		if json.Unmarshal(lines.Bytes(), &f) == nil {
			w.record(f)
		}
	}
}

func (w *failureWatch) record(f failure) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.first.Code != 0 && w.first.Restart == f.Restart {
		return
	}
	w.first = f
	w.failedStarts++
	if w.tolerated != alwaysRestarts && w.failedStarts > w.tolerated {
		select {
		case w.failed <- f.Code:
		default:
		}
	}
}

// resetCount starts the count again, since workers also fail when a peer is removed.
func (w *failureWatch) resetCount() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.failedStarts = 0
}

// close returns once every failure that was reported before has been read.
func (w *failureWatch) close() {
	_, _ = w.pipe.WriteString("\n") // a second call finds the pipe closed
	<-w.done
}

// launch runs a launcher whose workers report here.
func (w *failureWatch) launch(launcher launch.Process) launch.Launch {
	return launch.Launch{Main: launcher, Failed: w.failed, Close: w.close, ExitCode: func(code int) int {
		w.close()
		if code != 0 && w.first.Code != 0 {
			return w.first.Code
		}
		return code
	}}
}

// reportFailure never blocks. If nothing listens, the agent falls back on the launcher's exit code.
func reportFailure(path string, f failure) {
	if pipe, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
		_ = json.NewEncoder(pipe).Encode(f)
		pipe.Close()
	}
}
