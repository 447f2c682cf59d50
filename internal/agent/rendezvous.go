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

// meeting is how an agent's search for its peers came out.
type meeting struct {
	seat    *gang.Seat
	welcome *gang.Welcome
	// leader is set if it is this agent's own.
	leader *gang.Leader
	// outcome is set if the attempt has ended before it began.
	outcome *gang.Outcome
	// over is set if the others have ended without this agent. There is then a seat only if it must leave a record.
	over *gang.Ending
}

// leaderAddress returns "" where rank 0 chooses it.
func (a *agent) leaderAddress() string {
	return strings.ReplaceAll(cmp.Or(a.id.Leader, a.plan.Site.Leader), "{{trial}}", strconv.Itoa(a.id.Trial))
}

func (a *agent) loadKey() (err error) {
	if a.key == nil {
		a.key, err = gang.Key(a.private.Secrets[plan.KeySecret], a.jobID)
	}
	return err
}

// lead starts this agent's leader, and returns what stops it.
func (a *agent) lead(ctx context.Context) (stop func()) {
	leader := gang.NewLeader(&a.plan.Spec, 1)
	published := ""
	if a.inGang() && a.fault == nil {
		gathering := gang.NewLeader(&a.plan.Spec, a.founders())
		var err error
		if published, err = a.receivePeers(ctx, gathering); err == nil {
			leader = gathering
		} else {
			gathering.Close()
			a.fault = fmt.Errorf("listening for the other replicas: %w", err)
		}
	}
	a.mu.Lock()
	a.leader = leader
	a.mu.Unlock()
	return func() {
		// The next attempt's rank 0 may have left its own address by now.
		if published != "" && a.publishedAddress() == published {
			_ = os.Remove(a.local(jobdir.Job(a.jobID), jobdir.LeaderFile))
		}
		leader.Close()
	}
}

// receivePeers has leader listen, and returns the address that it left in the job's folder, if any.
func (a *agent) receivePeers(ctx context.Context, leader *gang.Leader) (published string, err error) {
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

func (a *agent) meet(ctx context.Context, hello gang.Hello) meeting {
	fault := a.fault
	if a.leads() {
		if fault == nil {
			fault = a.seedCheckpoints(a.interrupted)
		}
		m := a.sitAt(ctx, a.leader, hello)
		if fault != nil {
			m.outcome = new(setupFailure(fault))
		}
		return m
	}
	fault = cmp.Or(fault, a.loadKey())
	if fault != nil {
		if over := a.endedWithout(ctx, hello.Attempt); over != nil {
			return a.tooLate(ctx, hello, over) // its secrets went with the job's end
		}
		return a.sitAlone(ctx, hello, setupFailure(fault))
	}
	return a.seekLeader(ctx, hello)
}

func (a *agent) sitAt(ctx context.Context, leader *gang.Leader, hello gang.Hello) meeting {
	seat := leader.Open(hello)
	defer context.AfterFunc(a.interrupted, func() { seat.Abort(*a.interruption()) })()
	// A leader in this process always answers.
	welcome, _, _ := seat.Await(context.WithoutCancel(ctx))
	return meeting{seat: seat, welcome: welcome, leader: leader}
}

// sitAlone opens an attempt that serves only to record why this replica took no part.
func (a *agent) sitAlone(ctx context.Context, hello gang.Hello, outcome gang.Outcome) meeting {
	if hello.Attempt == 0 && len(hello.History) == 0 {
		var last *jobdir.Record
		hello.History, last, _ = a.readHistory(ctx, 0)
		if last != nil && !last.State.Final() {
			hello.History = hello.History[:len(hello.History)-1]
		}
	}
	m := a.sitAt(ctx, gang.NewLeader(&a.plan.Spec, 1), hello)
	m.outcome = &outcome
	return m
}

func (a *agent) tooLate(ctx context.Context, hello gang.Hello, over *gang.Ending) meeting {
	var m meeting
	if hello.Attempt != 0 {
		m = a.sitAlone(ctx, hello, gang.Halted(job.ReasonStopped, "the attempt ended before this replica joined it"))
	}
	m.over = over
	return m
}

// seekLeader tries to reach rank 0 until the start deadline. Once it has, rank 0 keeps the time.
func (a *agent) seekLeader(ctx context.Context, hello gang.Hello) meeting {
	patience := a.plan.Spec.StartDeadline()
	deadline := time.Now().Add(patience)
	nextLook := time.Now().Add(time.Second)
	pauses := backoff.Pauses{First: 2 * time.Millisecond, Longest: 200 * time.Millisecond}
	for a.interruption() == nil {
		asked := time.Now()
		m, reached, err := a.askLeader(hello, deadline)
		switch {
		case m.over != nil:
			return a.tooLate(ctx, hello, m.over)
		case err == nil:
			return m
		case reached && time.Since(asked) > time.Second:
			deadline = time.Now().Add(patience) // rank 0 went while this agent waited, and another may come
		}
		if expired := time.Now().After(deadline); expired || time.Now().After(nextLook) {
			if over := a.endedWithout(ctx, hello.Attempt); over != nil {
				return a.tooLate(ctx, hello, over)
			}
			if !a.obeyStop(ctx, a.stores()...) && expired {
				return a.sitAlone(ctx, hello, gang.Halted(job.ReasonStartTimeout,
					fmt.Sprintf("%s could not reach rank 0 within %s: %v", a.slot.Name(), job.Duration(patience), err)))
			}
			nextLook = time.Now().Add(3 * time.Second)
		}
		sleep(a.interrupted, pauses.Next())
	}
	why := *a.interruption()
	if hello.Attempt != 0 {
		return a.sitAlone(ctx, hello, why)
	}
	return meeting{over: endingOf(why)}
}

// endingOf is the ending for a replica that leaves before rank 0's verdict.
func endingOf(o gang.Outcome) *gang.Ending {
	return &gang.Ending{Verdict: jobdir.Verdict{
		Attempt: job.Attempt{State: o.State, Reason: o.Reason, Message: o.Message},
		Again:   o.Reason == job.ReasonPreempted,
	}}
}

func (a *agent) askLeader(hello gang.Hello, deadline time.Time) (m meeting, reached bool, err error) {
	address := a.leaderAddress()
	if address == "" {
		address = a.publishedAddress()
		if address == "" {
			return m, false, errors.New("it has not started")
		}
	}
	// The last try gets a moment too, so that its error is the network's own.
	dialing, cancel := context.WithTimeout(a.interrupted, max(time.Until(deadline), time.Second))
	defer cancel()
	conn, err := gang.Dial(dialing, address, a.key)
	if err != nil {
		return m, false, err
	}
	seat := gang.Sit(conn, hello)
	m.welcome, m.over, err = seat.Await(a.interrupted)
	if m.welcome != nil {
		m.seat = seat
		return m, true, nil
	}
	if why := a.interruption(); why != nil {
		seat.Abort(*why)
	}
	seat.Leave()
	return m, true, err
}

// endedWithout returns the verdict on an attempt, or with 0 on the job, if rank 0 has recorded one.
func (a *agent) endedWithout(ctx context.Context, number int) *gang.Ending {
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
	return &gang.Ending{Verdict: *record.Verdict}
}
