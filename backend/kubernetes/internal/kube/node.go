package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/stranded"
	"github.com/stintml/stint/job"
)

// The API server passes log and exec requests on to the pod's node. If that is dead they fail, or hang.

const (
	// nodeReplyTimeout is how long a node may take to begin its reply.
	nodeReplyTimeout = 15 * time.Second
	// silenceMemory is how long a node that did not answer is not asked again.
	silenceMemory = 30 * time.Second
	// nodeCheckInterval is how often the pod of an open stream is checked for a lost node.
	nodeCheckInterval = 15 * time.Second
)

var errNoReply = errors.New("no reply")

// NodeError says that a pod's node cannot be reached.
type NodeError struct {
	pod Pod
	// cause is nil if the cluster itself reports the node as lost.
	cause error
}

func (e *NodeError) Error() string {
	if e.cause == nil {
		return stranded.Message(e.pod.Name, e.pod.Spec.NodeName)
	}
	return fmt.Sprintf("node %s of pod %s does not answer, and may be lost (%v)", e.pod.Spec.NodeName, e.pod.Name, e.cause)
}

func (e *NodeError) Unwrap() error { return job.ErrUnavailable }

// IsNodeError reports whether err is a [NodeError].
func IsNodeError(err error) bool {
	_, is := errors.AsType[*NodeError](err)
	return is
}

// silentNodes holds a silence for each node that has failed to answer.
type silentNodes struct{ sync.Map }

type silence struct {
	cause error
	at    time.Time
}

// CheckNode returns a [NodeError] if the pod's node is known to be out of reach. It makes no request.
func (a *Client) CheckNode(pod Pod) error {
	if pod.NodeLost() {
		return &NodeError{pod: pod}
	}
	if last, ok := a.silent.Load(pod.Spec.NodeName); ok && time.Since(last.(silence).at) < silenceMemory {
		return &NodeError{pod, last.(silence).cause}
	}
	return nil
}

// blameNode turns the failure of a request for a pod into a [NodeError], if its node is the cause.
func (a *Client) blameNode(pod Pod, err error) error {
	cause := nodeFailure(err)
	if cause == nil {
		return err
	}
	a.silent.Store(pod.Spec.NodeName, silence{cause, time.Now()})
	return &NodeError{pod, cause}
}

// nodeFailure returns why a request did not reach the node, or nil. A refused
// connection does not count: the machine is up, and its kubelet may be restarting.
func nodeFailure(err error) error {
	if err == nil || unreachable(err) {
		return nil
	}
	if errors.Is(err, errNoReply) {
		return errNoReply
	}
	text := err.Error()
	// The API server's words for a log and for exec, and those of the Konnectivity tunnel and of k3s.
	for _, sign := range []string{"/containerLogs/", "error dialing backend", "error sending request", "No agent available", "proxy error from"} {
		if strings.Contains(text, sign) && !strings.Contains(text, "connection refused") {
			return errors.New(strings.TrimSpace(text[strings.LastIndex(text, ": ")+1:]))
		}
	}
	return nil
}

// whileNodeLives returns a context that ends with a [NodeError] when the pod's node is lost. An open stream would only fall silent.
func (a *Client) whileNodeLives(ctx context.Context, pod Pod) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for backoff.Sleep(ctx, nodeCheckInterval) == nil {
			now, _ := a.Refresh(ctx, pod) // the stream outlasts an outage of the API server, or reports it
			if now.NodeLost() {
				cancel(&NodeError{pod: now})
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// lostNodeOr returns the [NodeError] that ended a context of whileNodeLives, or else err.
func lostNodeOr(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); IsNodeError(cause) {
		return cause
	}
	return err
}

// ReportEnded sets a pod on a lost node to Failed. See [stranded.Patch].
func (a *Client) ReportEnded(ctx context.Context, pod Pod, replace bool) error {
	return a.Do(ctx, Request{
		Method: http.MethodPatch, Path: Pods.Path(pod.Namespace, pod.Name, "status"), ContentType: stranded.PatchType,
		Body: stranded.Patch(string(pod.UID), pod.Name, pod.Spec.NodeName, replace),
	}, nil)
}

func (p Pod) plainStatus() stranded.Status {
	status := stranded.Status{Phase: string(p.Status.Phase), Reason: p.Status.Reason}
	for _, c := range p.Status.Conditions {
		status.Conditions = append(status.Conditions, stranded.Condition{Type: string(c.Type), Status: string(c.Status), Reason: c.Reason})
	}
	return status
}

// NodeLost reports whether the cluster has lost touch with the pod's node. The pod may run on there.
func (p Pod) NodeLost() bool { return p.plainStatus().NodeLost() }

// Stranded reports whether the pod is being deleted, and no kubelet will report its end.
func (p Pod) Stranded() bool {
	return p.Terminating() && p.plainStatus().Stranded(&p.DeletionTimestamp.Time, time.Now())
}
