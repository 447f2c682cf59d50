package slurm

import (
	"context"
	"io"
	"net"
	"path"
	"slices"
	"strconv"
	"sync"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// step is a second srun in a running job, which runs the agent's server on one node.
// It needs no ssh to the node, and carries any number of connections.
type step struct {
	*remote.Client
	agent   string
	address control.Address
}

// steps keeps each replica's step, since a browser opens many connections and each srun is a call on Slurm.
type steps struct {
	mu   sync.Mutex
	open map[[2]string]*step
}

func (s *steps) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, step := range s.open {
		step.Close()
	}
}

func (c *cluster) stepTo(ctx context.Context, id, replica string) (*step, error) {
	c.steps.mu.Lock()
	defer c.steps.mu.Unlock()
	key := [2]string{id, replica}
	if s := c.steps.open[key]; s != nil && !s.Closed() {
		return s, nil
	}
	j, status, err := c.Confirmed(ctx, id)
	if err != nil {
		return nil, err
	}
	row := j.Record.runs[0].row
	if j.IsSweep() || row == nil || status.State != job.Running || status.Spec == nil {
		return nil, job.Errorf(job.ErrState, "%s is not running: its state is %s", id, status.State)
	}
	i := slices.IndexFunc(status.Replicas, func(r job.Replica) bool { return r.Name == replica || replica == "" })
	if i < 0 || status.Replicas[i].State.Final() {
		return nil, job.Errorf(job.ErrState, "replica %s of %s is not running", replica, id)
	}
	login, err := c.store.Login(ctx)
	if err != nil {
		return nil, err
	}
	s := &step{agent: path.Join(login.Root, j.Record.Agent), address: control.Address{Root: login.Root, Job: id, Replica: status.Replicas[i].Name}}
	argv := []string{"srun", "--jobid=" + row.stepID, "--nodelist=" + status.Replicas[i].Node, "--nodes=1", "--ntasks=1",
		"--overlap", "--mem=0", "--gres=none", "--job-name=stint-exec", "--mpi=none", "--quiet", "--unbuffered"}
	if components := componentsOf(status.Spec, c.settings.Container); len(components) > 1 {
		argv = append(argv, "--het-group="+strconv.Itoa(componentOfRank(components, status.Replicas[i].Rank)))
	}
	s.Client = remote.NewClient(remote.Pipe(login, remote.Command{Inherit: slurmjob.CommandEnvironment(), Argv: append(c.onCluster(argv), s.agent, "serve", login.Root)}))
	c.steps.open[key] = s
	return s, nil
}

func (s *step) connect(args ...string) io.ReadWriteCloser {
	return remote.Pipe(s, remote.Command{Argv: append([]string{s.agent}, args...)})
}

// Exec implements [driver.Connector].
func (c *cluster) Exec(ctx context.Context, id, replica string, argv []string, streams driver.Streams) (int, error) {
	s, err := c.stepTo(ctx, id, replica)
	if err != nil {
		return 0, err
	}
	return control.Exec(ctx, s.connect(s.address.Args("connect")...), argv, streams)
}

// Attach implements [driver.Connector].
func (c *cluster) Attach(ctx context.Context, id string, streams driver.Streams) error {
	s, err := c.stepTo(ctx, id, "")
	if err != nil {
		return err
	}
	return control.Attach(ctx, s.connect(s.address.Args("connect")...), streams)
}

// Dial implements [driver.Connector].
func (c *cluster) Dial(ctx context.Context, id, replica string, port int) (net.Conn, error) {
	s, err := c.stepTo(ctx, id, replica)
	if err != nil {
		return nil, err
	}
	// A net.Conn needs deadlines, which net.Pipe has and the stream lacks.
	stream := s.connect("dial", strconv.Itoa(port))
	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(stream, far)
		stream.Close()
	}()
	go func() {
		_, _ = io.Copy(far, stream)
		far.Close()
	}()
	return near, nil
}
