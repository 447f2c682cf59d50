package kubernetes

import (
	"context"
	"fmt"
	"io"
	"net"
	"strconv"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

// callAgent sends one request to the agent in a pod.
func (c *cluster) callAgent(v *view.Job, pod *view.Pod, request func(io.ReadWriteCloser) error) error {
	id := v.ID()
	if pod.Trial != view.NoTrial {
		id = job.TrialID(v.Record.ID, pod.Trial)
	}
	conn := c.api.Pipe(pod.Pod, append([]string{layout.AgentPath}, control.Address{Root: layout.RootDir, Job: id, Replica: pod.Replica}.Args("connect")...)...)
	return conn.Cause(request(conn))
}

// runningPod returns the pod of a replica, or that of rank 0 if replica is empty.
func (c *cluster) runningPod(ctx context.Context, id, replica string) (*view.Job, *view.Pod, error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	for _, pod := range v.Where((*view.Pod).Running) {
		isDefault := replica == "" && pod.Rank == 0
		if isDefault || pod.Replica == replica {
			return v, pod, nil
		}
	}
	if replica != "" {
		id = fmt.Sprintf("%s of %s", replica, id)
	}
	return nil, nil, job.Errorf(job.ErrState, "%s is not running", id)
}

func (c *cluster) Exec(ctx context.Context, id, replica string, argv []string, streams driver.Streams) (code int, err error) {
	v, pod, err := c.runningPod(ctx, id, replica)
	if err != nil {
		return 0, err
	}
	if !pod.Agent {
		return c.api.Exec(ctx, pod.Pod, argv, streams)
	}
	err = c.callAgent(v, pod, func(conn io.ReadWriteCloser) (err error) {
		code, err = control.Exec(ctx, conn, argv, streams)
		return err
	})
	return code, err
}

func (c *cluster) Attach(ctx context.Context, id string, streams driver.Streams) error {
	v, pod, err := c.runningPod(ctx, id, "")
	if err != nil {
		return err
	}
	if !pod.Agent {
		return job.Errorf(job.ErrUnsupported, "%s was not started with -i: use `stint exec`", id)
	}
	return c.callAgent(v, pod, func(conn io.ReadWriteCloser) error { return control.Attach(ctx, conn, streams) })
}

func (c *cluster) Dial(ctx context.Context, id, replica string, port int) (net.Conn, error) {
	_, pod, err := c.runningPod(ctx, id, replica)
	if err != nil {
		return nil, err
	}
	if !pod.Agent {
		return nil, job.Errorf(job.ErrUnsupported, "%s has no agent to carry a connection: use `kubectl port-forward -n %s %s %d`", id, pod.Namespace, pod.Name, port)
	}
	return c.api.Pipe(pod.Pod, layout.AgentPath, "dial", strconv.Itoa(port)), nil
}

// callAgents sends a request to all running agents. It ignores errors, since an agent that is exiting does not need the request.
func (c *cluster) callAgents(ctx context.Context, v *view.Job, request func(context.Context, io.ReadWriteCloser) error) {
	_ = parallel.Each(ctx, v.AgentPods(), func(ctx context.Context, pod *view.Pod) error {
		_ = c.callAgent(v, pod, func(conn io.ReadWriteCloser) error { return request(ctx, conn) })
		return nil
	})
}
