package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/dashboard"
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
	cmd.Flags().IntVar(&localPort, "port", 0, "the local `port` to listen on (default: a free one)")
	cmd.Flags().IntVar(&jobPort, "job-port", 0, "forward this `port` of the job in place of TensorBoard's")
	return a.onJob(cmd, func(ctx context.Context, j *stint.Job) error { return a.open(ctx, j, localPort, jobPort) })
}

func (a *app) open(ctx context.Context, j *stint.Job, localPort, jobPort int) error {
	status, err := j.BriefStatus(ctx)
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
		status, err := j.BriefStatus(ctx)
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
	go func() { served <- forward(ctx, listener, dial, a.printError) }()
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

func (a *app) uiCommand() *cobra.Command {
	var port int
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve the web dashboard",
		Long: `Serve a dashboard of every target's jobs, queues and nodes, until you press Ctrl-C.
It listens on this machine's loopback only, and the address that it prints holds the token that it needs.`,
		Args: noArgs,
	}
	cmd.RunE = a.withClient(func(ctx context.Context, client *stint.Client) error {
		if _, err := client.Target(); err != nil {
			return err
		}
		listener, err := listenOnLoopback(ctx, port)
		if err != nil && !cmd.Flags().Changed("port") {
			listener, err = listenOnLoopback(ctx, 0)
		}
		if err != nil {
			return err
		}
		server := dashboard.New(client, a.target)
		address := server.URL(listener.Addr())
		if err := a.printLine(map[string]string{"url": address}, address); err != nil {
			return err
		}
		a.say("open that address in a browser; Ctrl-C stops")
		return server.Serve(ctx, listener)
	})
	// A fixed port keeps bookmarks working from one start to the next.
	cmd.Flags().IntVar(&port, "port", 7846, "the local `port` to listen on; 0 takes a free one")
	return cmd
}

// forward relays each connection that the listener accepts to one from dial, until
// ctx ends. A dial that fails is reported and costs only that connection.
func forward(ctx context.Context, listener net.Listener, dial func(context.Context) (net.Conn, error), report func(error)) error {
	var relays sync.WaitGroup
	defer relays.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		near, err := listener.Accept()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // closing the listener is how this is stopped
		}
		if err != nil {
			return err
		}
		relays.Go(func() {
			defer near.Close()
			far, err := dial(ctx)
			if err != nil {
				if ctx.Err() == nil {
					report(err)
				}
				return
			}
			defer far.Close()
			relay(ctx, near, far)
		})
	}
}

// relay copies both ways until the far side has no more to say.
func relay(ctx context.Context, near, far net.Conn) {
	defer context.AfterFunc(ctx, func() { far.Close() })()
	go func() {
		_, err := io.Copy(far, near)
		half, ok := far.(interface{ CloseWrite() error })
		if !ok || err != nil || half.CloseWrite() != nil {
			far.Close()
		}
	}()
	_, _ = io.Copy(near, far) // either side may hang up at any time
}
