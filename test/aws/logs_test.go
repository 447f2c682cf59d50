//go:build e2e && linux

package aws_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/aws/standin"
)

// submitScript runs a script with an agent or, as a request of the user's own, with none.
func (a *account) submitScript(script string, agent bool) *stint.Job {
	if agent {
		return a.submit(job.Spec{Command: job.Script(script)})
	}
	request := fmt.Appendf(nil, `{"TrainingJobName": "own", "RoleArn": %q, "OutputDataConfig": {"S3OutputPath": %q},
  "AlgorithmSpecification": {"TrainingImage": %q, "TrainingInputMode": "File", "ContainerEntrypoint": ["sh", "-c", %q]},
  "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1}}`, standin.Role, newPrefix(a), shellImage, script)
	j, err := a.client.Submit(a.ctx, job.Spec{Native: &job.Native{Format: job.NativeSageMaker, Source: "own.json", Data: request}}, stint.SubmitOptions{})
	a.Check(err)
	return j
}

func withAndWithoutAgent(t *testing.T, test func(a *account, agent bool)) {
	t.Parallel()
	for _, agent := range []bool{true, false} {
		t.Run(fmt.Sprint("agent=", agent), func(t *testing.T) { test(newAccount(t), agent) })
	}
}

// follower collects what a follow writes.
type follower struct {
	mu   sync.Mutex
	text strings.Builder
}

func (f *follower) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.text.Write(p)
}

func (f *follower) String() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.text.String()
}

// follow goes on until the test ends.
func (a *account) follow(j *stint.Job, options stint.LogOptions) *follower {
	f := new(follower)
	ctx, cancel := context.WithCancel(a.ctx)
	var following sync.WaitGroup
	options.Follow = true
	following.Go(func() {
		if err := j.Logs(ctx, f, options); ctx.Err() == nil {
			a.Errorf("the follow ended with %v", err)
		}
	})
	a.Cleanup(func() {
		cancel()
		following.Wait()
	})
	return f
}

func TestATailReadsOnlyTheEndOfTheLog(t *testing.T) {
	withAndWithoutAgent(t, func(a *account, agent bool) {
		// Each page has 10,000 lines. The pause gives the last ones a time of their own, however fast the machine is.
		j := a.submitScript("seq 190000; sleep 1; seq 190001 210000; exec sleep 600", agent)
		a.Await("the log", func() bool { return a.CountLogEvents() >= 210000 })
		var tail string
		calls := 0
		a.Await("its last line", func() bool {
			before := len(a.Requests("GetLogEvents"))
			tail = a.Stint("logs", j.ID(), "--tail", "3")
			calls = len(a.Requests("GetLogEvents")) - before
			return strings.HasSuffix(tail, "210000\n")
		})
		if tail != "209998\n209999\n210000\n" || calls > 12 {
			a.Errorf("%d calls gave %q", calls, tail)
		}
		if long := a.Stint("logs", j.ID(), "--tail", "30000"); !strings.HasPrefix(long, "180001\n") || strings.Count(long, "\n") != 30000 {
			a.Errorf("a long tail has %d lines, from %.20q", strings.Count(long, "\n"), long)
		}
		a.validateRequests()
	})
}

func TestAFollowOutlivesItsTokens(t *testing.T) {
	withAndWithoutAgent(t, func(a *account, agent bool) {
		j := a.submitScript("seq 100; exec sleep 600", agent)
		a.awaitOutput(j, "100")
		f := a.follow(j, stint.LogOptions{Tail: new(2)})
		a.Await("the tail", func() bool { return f.String() == "99\n100\n" })
		a.PassADay()
		a.Await("a token to be refused", func() bool { return a.countRefused("GetLogEvents") > 0 })
		a.NeverCatchUp()
		a.Await("more lines", func() bool { return strings.Contains(f.String(), "more\n") })
		if got := strings.ReplaceAll(f.String(), "more\n", ""); got != "99\n100\n" {
			a.Errorf("the follow wrote %q", f.String())
		}
		// A read that does not follow must end, though it never catches up.
		a.Contains(a.Stint("logs", j.ID()), "1\n2\n", "100\nmore\n")
	})
}

func TestFollowingEightNodesKeepsToTheQuota(t *testing.T) {
	a := newAccount(t)
	a.LowerLogRate()
	j := a.submit(job.Spec{Nodes: job.Nodes{Min: 8, Max: 8}, Command: job.Script(`for i in $(seq 30); do echo "step $i"; sleep 0.1; done; exec sleep 600`)})
	f := a.follow(j, stint.LogOptions{})
	a.Await("every node's last line", func() bool { return strings.Count(f.String(), "step 30\n") == 8 })
	if lines, refused := strings.Count(f.String(), "\n"), a.countRefused("GetLogEvents"); lines != 240 || refused > 0 {
		t.Errorf("%d lines came, and %d calls were throttled", lines, refused)
	}
}

func (a *account) countRefused(operation string) (count int) {
	for _, request := range a.Requests(operation) {
		if request.Status != http.StatusOK {
			count++
		}
	}
	return count
}
