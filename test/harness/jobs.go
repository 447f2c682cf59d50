package harness

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// Submit is `stint run -d`, and returns the job's ID.
func (u *User) Submit(args ...string) string {
	u.Helper()
	return u.Must("stint", append([]string{"run", "-d"}, args...)...)
}

// Decode runs a stint command with -o json, and decodes what it prints.
func (u *User) Decode(into any, args ...string) {
	u.Helper()
	printed := u.Stint(slices.Concat(args, []string{"-o", "json"})...)
	u.Check(json.Unmarshal([]byte(printed), into))
}

// Get is `stint get`.
func (u *User) Get(id string) (status job.Status) {
	u.Helper()
	u.Decode(&status, "get", id)
	return status
}

// List is `stint ls`.
func (u *User) List(flags ...string) (jobs []job.Status) {
	u.Helper()
	u.Decode(&jobs, append([]string{"ls"}, flags...)...)
	return jobs
}

// WantState checks a job's state and reason as they are now.
func (u *User) WantState(id string, state job.State, reason job.Reason) job.Status {
	u.Helper()
	status := u.Get(id)
	if status.State != state || status.Reason != reason {
		u.Errorf("%s, want %s (%s)", describeJob(status), state, reason)
	}
	return status
}

// WantAttempts checks each attempt of a job: the reason for which it ended, or its state if it has no reason.
func (u *User) WantAttempts(id string, want ...string) {
	u.Helper()
	attempts := u.Get(id).Attempts
	var got []string
	for _, attempt := range attempts {
		got = append(got, cmp.Or(string(attempt.Reason), string(attempt.State)))
	}
	if !slices.Equal(got, want) {
		u.Errorf("the attempts of %s are %q, want %q: %+v", id, got, want, attempts)
	}
}

// AwaitState waits until a job is in a state, and ends the test if the job ends in another.
func (u *User) AwaitState(id string, state job.State) (status job.Status) {
	u.Helper()
	u.Eventually(func() error {
		status = u.Get(id)
		if status.State == state {
			return nil
		}
		if status.State.Final() {
			u.Fatalf("%s, want %s\n%s", describeJob(status), state, u.Try("logs", id))
		}
		return fmt.Errorf("%s, want %s", describeJob(status), state)
	})
	return status
}

// AwaitLog waits until a job's log holds text so many times, and returns the log. It ends the test if the job ends first.
func (u *User) AwaitLog(id, text string, times int) (log string) {
	u.Helper()
	u.Eventually(func() error {
		logs := u.Try("logs", id)
		log = logs.Stdout
		if strings.Count(log, text) >= times {
			return nil
		}
		err := fmt.Errorf("the log of %s does not have %q %d times: %s", id, text, times, logs)
		// The text may have come between the reading of the log and the job's end.
		if u.Get(id).State.Final() && strings.Count(u.Try("logs", id).Stdout, text) < times {
			u.Fatalf("%v\n%s", err, u.Try("why", id).Stdout)
		}
		return err
	})
	return log
}

func describeJob(status job.Status) string {
	return fmt.Sprintf("%s is %s (%s: %s)", status.ID, status.State, status.Reason, status.Message)
}
