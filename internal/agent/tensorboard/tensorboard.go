// Package tensorboard runs a job's own TensorBoard. It starts where the command
// does, which may be inside a container, and is watched from outside.
package tensorboard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/plan"
)

// Files in the replica's temporary folder.
const (
	outputFile = "tensorboard.log"
	// endFile holds the reason why TensorBoard is not running.
	endFile = "tensorboard.end"
)

// Start starts TensorBoard on the replica's TensorBoardPort, in the environment of main. [Watch] reports a failure.
func Start(ctx context.Context, supervisor *supervise.Supervisor, replica *launch.Replica, main launch.Process) {
	ended := func(why string) { _, _ = replica.WriteTemp(endFile, []byte(why), 0o600) }
	name, err := replica.WriteTemp(outputFile, nil, 0o600)
	var output *os.File
	if err == nil {
		output, err = os.OpenFile(name, os.O_WRONLY, 0)
	}
	if err != nil {
		ended(err.Error())
		return
	}
	defer output.Close()
	// It has no authentication, so it is reached only through the backend.
	argv := append(program(replica, main), "--logdir="+replica.Plan.Spec.TensorBoard, "--host="+launch.Loopback, "--port="+strconv.Itoa(replica.TensorBoardPort))
	child, err := supervisor.Start(supervise.Command{Argv: argv, Env: main.Env, Dir: replica.WorkDir, Class: supervise.Auxiliary, Stdout: output, Stderr: output})
	if err != nil {
		ended(err.Error() + ": install tensorboard in the job's environment")
		return
	}
	go func() {
		<-child.Done
		if ctx.Err() == nil {
			ended(fmt.Sprintf("it %s: %s", launch.DescribeExit(child.Code, child.Signal), lastLine(name)))
		}
	}()
}

// Watch calls up once TensorBoard answers. It returns why TensorBoard ended, or nil when ctx ends.
func Watch(ctx context.Context, replica *launch.Replica, up func()) error {
	dir, err := replica.TempDir()
	if err != nil {
		return err
	}
	address := net.JoinHostPort(launch.Loopback, strconv.Itoa(replica.TensorBoardPort))
	pause := 200 * time.Millisecond
	answers := false
	for backoff.Sleep(ctx, pause) == nil {
		if why, err := os.ReadFile(filepath.Join(dir, endFile)); err == nil {
			return errors.New(string(why))
		}
		if answers {
			continue
		}
		if conn, err := net.DialTimeout("tcp", address, time.Second); err == nil {
			conn.Close()
			pause = 2 * time.Second
			answers = true
			up()
		}
	}
	return nil
}

// program prefers the tensorboard beside the job's own interpreter, whose folder need not be on PATH.
func program(replica *launch.Replica, main launch.Process) []string {
	if len(main.Argv) > 0 && plan.IsPython(main.Argv[0]) {
		beside := main.Argv[0][:strings.LastIndexByte(main.Argv[0], '/')+1] + "tensorboard"
		if path := replica.LookPath(main.Env, beside); path != "" {
			return []string{path}
		}
	}
	if path := replica.LookPath(main.Env, "tensorboard"); path != "" {
		return []string{path}
	}
	return []string{replica.Python(main.Env), "-m", "tensorboard.main"}
}

func lastLine(name string) string {
	const tail = 300
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	_, _ = file.Seek(-tail, io.SeekEnd) // this fails for a shorter file, which is then read whole
	end, _ := io.ReadAll(io.LimitReader(file, tail))
	text := strings.TrimSpace(string(end))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
