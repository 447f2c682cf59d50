package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/cli/forward"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func (a *app) openCommand() *cobra.Command {
	var localPort, jobPort int
	cmd := &cobra.Command{
		Use:   "open JOB",
		Short: "Reach a job's TensorBoard, and print its links",
		Long: `Print the links to a job's console, logs and Grafana. For a job run with --tensorboard, also
forward that from wherever it runs to this machine, until the job ends or you press Ctrl-C.`,
	}
	a.onJob(cmd, func(ctx context.Context, j *stint.Job) error { return a.open(ctx, j, localPort, jobPort) })
	cmd.Flags().IntVar(&localPort, "port", 0, "the local `port` to listen on (default: a free one)")
	cmd.Flags().IntVar(&jobPort, "job-port", 0, "forward this `port` of the job in place of TensorBoard's")
	return cmd
}

func (a *app) open(ctx context.Context, j *stint.Job, localPort, jobPort int) error {
	status, err := j.Status(ctx)
	if err != nil {
		return err
	}
	hasTensorBoard := status.Spec != nil && status.Spec.TensorBoard != ""
	servesPort := hasTensorBoard || jobPort != 0
	// The links of an ended job are still worth showing.
	linksWillDo := jobPort == 0 && len(status.Links) > 0
	switch {
	case servesPort && status.Sweep != nil:
		return job.Errorf(job.ErrInvalid, "%s is a sweep: name one of its trials, such as %s", j.ID(), job.TrialID(j.ID(), 0))
	case servesPort && !status.State.Final():
		return a.forwardPort(ctx, j, status.Links, localPort, jobPort)
	case servesPort && !linksWillDo:
		return job.Errorf(job.ErrState, "%s has ended: `stint pull %[1]s` fetches its files, for a TensorBoard of your own", j.ID())
	case len(status.Links) == 0:
		return job.Errorf(job.ErrNotFound, "%s has nothing to open: run it with --tensorboard, name a port with --job-port, or see `stint ui`", j.ID())
	}
	return a.printLinks(status.Links)
}

func (a *app) printLinks(links []job.Link) error {
	return a.print(links, func() error {
		for _, link := range links {
			a.printf("%s: %s\n", present.Safe(link.Name), present.Safe(link.URL))
		}
		return nil
	})
}

func (a *app) forwardPort(ctx context.Context, j *stint.Job, links []job.Link, localPort, jobPort int) error {
	listener, err := listenOnLoopback(ctx, localPort)
	if err != nil {
		return err
	}
	defer listener.Close()
	name := "TensorBoard"
	if jobPort != 0 {
		name = "Port " + strconv.Itoa(jobPort)
	}
	// The port is looked up for each connection, since each attempt has its own.
	locate := func(status *job.Status) (replica string, port int) {
		for _, r := range status.Replicas {
			port = cmp.Or(max(jobPort, 0), r.Ports[plan.TensorBoardPort])
			if port != 0 && status.State == job.Running {
				return r.Name, port
			}
		}
		return "", 0
	}
	dial := func(ctx context.Context) (net.Conn, error) {
		status, err := j.Status(ctx)
		if err != nil {
			return nil, err
		}
		if replica, port := locate(status); port != 0 {
			return j.Dial(ctx, replica, port)
		}
		return nil, fmt.Errorf("%s is not being served: the job is %s", name, status.State)
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	served := make(chan error, 1)
	announced := false
	go func() { served <- forward.Serve(ctx, listener, dial, a.printError) }()
	for status, err := range j.Watch(ctx) {
		if errors.Is(err, context.Canceled) {
			break
		} else if err != nil {
			return err
		}
		for _, warning := range status.Warnings {
			if jobPort == 0 && strings.HasPrefix(warning, plan.TensorBoardDown) {
				return job.Errorf(job.ErrState, "%s", present.Safe(warning))
			}
		}
		if _, port := locate(status); port != 0 && !announced {
			announced = true
			if err := a.printLinks(append([]job.Link{{Name: name, URL: "http://" + listener.Addr().String() + "/"}}, links...)); err != nil {
				return err
			}
			a.say("forwarding until the job ends; Ctrl-C stops")
		} else if status.State.Final() {
			a.say(endLine(status))
		} else if !announced {
			a.sayf("%s is %s: waiting for %s", j.ID(), status.State, name)
		}
	}
	stop()
	return <-served
}

func listenOnLoopback(ctx context.Context, port int) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("%w: choose another with --port", err)
	}
	return listener, nil
}
