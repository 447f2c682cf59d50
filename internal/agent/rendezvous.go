package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// rendezvous is the result of an agent's attempt to join its peers.
type rendezvous struct {
	session *gang.Session
	welcome *gang.Welcome
	// leader is set if this agent runs the leader.
	leader *gang.Leader
	// outcome is set if the attempt has ended before it began.
	outcome *gang.Outcome
	// over is set if the attempt ended without this agent. There is then a session only if the agent must write a record.
	over *gang.Conclusion
}

// leaderAddress returns rank 0's fixed address, or "" if rank 0 chooses its own.
func (a *agent) leaderAddress() string {
	return strings.ReplaceAll(cmp.Or(a.id.Leader, a.plan.Site.Leader), "{{trial}}", strconv.Itoa(a.id.Trial))
}

func (a *agent) loadKey() (err error) {
	if a.key == nil {
		a.key, err = gang.Key(a.private.Secrets[plan.KeySecret], a.jobID)
	}
	return err
}

// startLeader starts this agent's leader, and returns a function that stops it.
func (a *agent) startLeader(ctx context.Context) (stop func()) {
	leader := gang.NewLeader(&a.plan.Spec, 1)
	published := ""
	if a.inGang() && a.setupErr == nil {
		shared := gang.NewLeader(&a.plan.Spec, a.initialRanks())
		var err error
		if published, err = a.listenForPeers(ctx, shared); err == nil {
			leader = shared
		} else {
			shared.Close()
			a.setupErr = fmt.Errorf("listening for the other replicas: %w", err)
		}
	}
	a.leader.Store(leader)
	return func() {
		// The next attempt's rank 0 may have left its own address by now.
		if published != "" && a.publishedAddress() == published {
			_ = os.Remove(a.local(jobdir.Job(a.jobID), jobdir.LeaderFile))
		}
		leader.Close()
	}
}

// listenForPeers starts the leader's listener. It returns the address that it published in the job's folder, if any.
func (a *agent) listenForPeers(ctx context.Context, leader *gang.Leader) (published string, err error) {
	if err := a.loadKey(); err != nil {
		return "", err
	}
	host := a.id.Host
	port := "0"
	if fixed := a.leaderAddress(); fixed != "" {
		var named string
		if named, port, err = net.SplitHostPort(fixed); err != nil {
			return "", err
		}
		host = cmp.Or(host, named)
	} else if host == "" && a.platform.OneMachine {
		host = launch.Loopback
	}
	// A name may mean another interface here than it does to the peers.
	bound := ""
	if net.ParseIP(host) != nil {
		bound = host
	}
	number, err := leader.Listen(ctx, net.JoinHostPort(bound, port), a.key)
	if err != nil || port != "0" {
		return "", err
	}
	if host == "" {
		host, _ = os.Hostname()
	}
	published = net.JoinHostPort(host, strconv.Itoa(number))
	return published, a.root.Put(ctx, path.Join(jobdir.Job(a.jobID), jobdir.LeaderFile), strings.NewReader(published))
}

func (a *agent) publishedAddress() string {
	dir := a.local(jobdir.Job(a.jobID))
	// Listing the folder makes an NFS client forget that the file was missing.
	_, _ = os.ReadDir(dir)
	address, _ := os.ReadFile(filepath.Join(dir, jobdir.LeaderFile))
	return string(address)
}

func (a *agent) join(ctx context.Context, hello gang.Hello) rendezvous {
	setupErr := a.setupErr
	if a.leads() {
		if setupErr == nil {
			setupErr = a.seedCheckpoints(a.interrupted)
		}
		m := a.joinOwnLeader(ctx, a.leader.Load(), hello)
		if setupErr != nil {
			m.outcome = new(setupFailure(setupErr))
		}
		return m
	}
	setupErr = cmp.Or(setupErr, a.loadKey())
	if setupErr != nil {
		if over := a.recordedVerdict(ctx, hello.Attempt); over != nil {
			return a.joinTooLate(ctx, hello, over) // the secrets were erased when the job ended
		}
		return a.joinOnlyToRecord(ctx, hello, setupFailure(setupErr))
	}
	return a.connectToLeader(ctx, hello)
}

func (a *agent) joinOwnLeader(ctx context.Context, leader *gang.Leader, hello gang.Hello) rendezvous {
	session := leader.Open(hello)
	defer context.AfterFunc(a.interrupted, func() { session.Abort(*a.interruption()) })()
	// A leader in this process always answers.
	welcome, _, _ := session.Await(context.WithoutCancel(ctx))
	return rendezvous{session: session, welcome: welcome, leader: leader}
}

// joinOnlyToRecord opens an attempt without peers, only to record why this replica took no part.
func (a *agent) joinOnlyToRecord(ctx context.Context, hello gang.Hello, outcome gang.Outcome) rendezvous {
	if hello.Attempt == 0 && len(hello.History) == 0 {
		var last *jobdir.Record
		hello.History, last, _ = a.readHistory(ctx, 0)
		if last != nil && !last.State.Final() {
			hello.History = hello.History[:len(hello.History)-1]
		}
	}
	m := a.joinOwnLeader(ctx, gang.NewLeader(&a.plan.Spec, 1), hello)
	m.outcome = &outcome
	return m
}

func (a *agent) joinTooLate(ctx context.Context, hello gang.Hello, over *gang.Conclusion) rendezvous {
	var m rendezvous
	if hello.Attempt != 0 {
		m = a.joinOnlyToRecord(ctx, hello, gang.OutcomeFor(job.ReasonStopped, "the attempt ended before this replica joined it"))
	}
	m.over = over
	return m
}

// connectToLeader tries to reach rank 0 until the start deadline. Once connected, rank 0 enforces the deadline.
func (a *agent) connectToLeader(ctx context.Context, hello gang.Hello) rendezvous {
	timeout := a.plan.Spec.StartDeadline()
	deadline := time.Now().Add(timeout)
	nextCheck := time.Now().Add(time.Second)
	pauses := backoff.Pauses{First: 2 * time.Millisecond, Longest: 200 * time.Millisecond}
	for a.interruption() == nil {
		asked := time.Now()
		m, reached, err := a.dialLeader(hello, deadline)
		switch {
		case m.over != nil:
			return a.joinTooLate(ctx, hello, m.over)
		case err == nil:
			return m
		case reached && time.Since(asked) > time.Second:
			deadline = time.Now().Add(timeout) // rank 0 exited while this agent waited, and may be replaced
		}
		if expired := time.Now().After(deadline); expired || time.Now().After(nextCheck) {
			if over := a.recordedVerdict(ctx, hello.Attempt); over != nil {
				return a.joinTooLate(ctx, hello, over)
			}
			if !a.checkStopRequest(ctx, a.stores()...) && expired {
				return a.joinOnlyToRecord(ctx, hello, gang.OutcomeFor(job.ReasonStartTimeout,
					fmt.Sprintf("%s could not reach rank 0 within %s: %v", a.slot.Name(), job.Duration(timeout), err)))
			}
			nextCheck = time.Now().Add(3 * time.Second)
		}
		sleep(a.interrupted, pauses.Next())
	}
	why := *a.interruption()
	if hello.Attempt != 0 {
		return a.joinOnlyToRecord(ctx, hello, why)
	}
	return rendezvous{over: conclusionOf(why)}
}

// conclusionOf returns the conclusion for a replica that exits before rank 0's verdict.
func conclusionOf(o gang.Outcome) *gang.Conclusion {
	return &gang.Conclusion{Verdict: jobdir.Verdict{
		Attempt: job.Attempt{State: o.State, Reason: o.Reason, Message: o.Message},
		Again:   o.Reason == job.ReasonPreempted,
	}}
}

func (a *agent) dialLeader(hello gang.Hello, deadline time.Time) (m rendezvous, reached bool, err error) {
	address := a.leaderAddress()
	if address == "" {
		address = a.publishedAddress()
	}
	if address == "" {
		return m, false, errors.New("it has not started")
	}
	// Even the last try gets a second, so that it fails with the network's error and not a timeout.
	dialing, cancel := context.WithTimeout(a.interrupted, max(time.Until(deadline), time.Second))
	defer cancel()
	conn, err := gang.Dial(dialing, address, a.key)
	if err != nil {
		return m, false, err
	}
	session := gang.Join(conn, hello)
	m.welcome, m.over, err = session.Await(a.interrupted)
	if m.welcome != nil {
		m.session = session
		return m, true, nil
	}
	if why := a.interruption(); why != nil {
		session.Abort(*why)
	}
	session.Leave()
	return m, true, err
}

// recordedVerdict returns rank 0's verdict on an attempt, or on the whole job if number is 0. It
// returns nil if there is none yet.
func (a *agent) recordedVerdict(ctx context.Context, number int) *gang.Conclusion {
	wanted := number
	if number == 0 {
		numbers, _ := a.attemptNumbers(ctx)
		if len(numbers) == 0 {
			return nil
		}
		wanted = numbers[len(numbers)-1]
	}
	record, _ := a.deciderRecord(ctx, wanted)
	if record == nil || record.Verdict == nil {
		return nil
	}
	if number == 0 && record.Verdict.Again {
		return nil
	}
	return &gang.Conclusion{Verdict: *record.Verdict}
}
