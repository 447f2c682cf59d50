package agent

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/plan"
)

// serveTensorBoard runs TensorBoard beside the command, and puts its port in the
// record while it answers. The job goes on without it.
func (at *attempt) serveTensorBoard(ctx context.Context, main launch.Process) {
	if err := at.runTensorBoard(ctx, main); err != nil && ctx.Err() == nil {
		at.warn(plan.TensorBoardDown + err.Error())
		at.updateRecord(func(r *jobdir.Record) { r.Ports = nil })
	}
}

func (at *attempt) runTensorBoard(ctx context.Context, main launch.Process) error {
	reserved, err := gang.Reserve(1)
	if err != nil {
		return err
	}
	defer reserved.Release()
	port := reserved.Ports[0]
	// It has no authentication, so it is reached only through the backend.
	argv := append(at.tensorBoardProgram(main), "--logdir="+at.agent.plan.Spec.TensorBoard, "--host="+launch.Loopback, "--port="+strconv.Itoa(port))
	child, outputFile, err := at.startAside(argv, main.Env)
	if err != nil {
		return fmt.Errorf("%w: install tensorboard in the job's environment", err)
	}
	for retry := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-retry:
			if conn, err := net.DialTimeout("tcp", net.JoinHostPort(launch.Loopback, strconv.Itoa(port)), time.Second); err == nil {
				conn.Close()
				at.updateRecord(func(r *jobdir.Record) { r.Ports = map[string]int{plan.TensorBoardPort: port} })
				retry = nil
			}
		case <-child.Done:
			return fmt.Errorf("it %s: %s", describeExit(child.Code, child.Signal), lastLine(outputFile))
		case <-ctx.Done():
			return nil
		}
	}
}

// tensorBoardProgram prefers that of the job's own interpreter, whose folder need not be on PATH.
func (at *attempt) tensorBoardProgram(main launch.Process) []string {
	if len(main.Argv) > 0 && launch.IsPython(main.Argv[0]) {
		beside := main.Argv[0][:strings.LastIndexByte(main.Argv[0], '/')+1] + "tensorboard"
		if path := at.node.LookPath(main.Env, beside); path != "" {
			return []string{path}
		}
	}
	if path := at.node.LookPath(main.Env, "tensorboard"); path != "" {
		return []string{path}
	}
	return []string{at.node.Python(main.Env), "-m", "tensorboard.main"}
}

func lastLine(name string) string {
	const tail = 300
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	end := make([]byte, tail)
	n, _ := file.ReadAt(end, max(0, info.Size()-tail))
	text := strings.TrimSpace(string(end[:n]))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
