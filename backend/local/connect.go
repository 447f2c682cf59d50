package local

import (
	"context"
	"net"
	"strconv"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

// checkRunning refuses a job that has no agent.
func (d *localDriver) checkRunning(ctx context.Context, id string) error {
	j, err := d.record(ctx, id)
	switch {
	case err != nil:
		return err
	case j.Sweep != nil:
		return job.Errorf(job.ErrInvalid, "%s is a sweep: name one of its trials, such as %s", id, job.TrialID(id, 0))
	case j.Current == nil:
		return job.Errorf(job.ErrState, "job %s is %s, not running", id, j.State)
	}
	return nil
}

func (d *localDriver) dialAgent(ctx context.Context, id, replica string) (net.Conn, error) {
	if err := d.checkRunning(ctx, id); err != nil {
		return nil, err
	}
	return control.Dial(ctx, control.Address{Root: d.folder.Path(), Job: id, Replica: replica})
}

func (d *localDriver) Exec(ctx context.Context, id, replica string, argv []string, streams driver.Streams) (int, error) {
	conn, err := d.dialAgent(ctx, id, replica)
	if err != nil {
		return 0, err
	}
	return control.Exec(ctx, conn, argv, streams)
}

func (d *localDriver) Attach(ctx context.Context, id string, streams driver.Streams) error {
	conn, err := d.dialAgent(ctx, id, "")
	if err != nil {
		return err
	}
	return control.Attach(ctx, conn, streams)
}

// Dial needs no replica: they all share the machine's network.
func (d *localDriver) Dial(ctx context.Context, id, _ string, port int) (net.Conn, error) {
	if err := d.checkRunning(ctx, id); err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort("localhost", strconv.Itoa(port)))
}
