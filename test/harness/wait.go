package harness

import (
	"fmt"
	"testing"
	"time"
)

// Patience is how long [Eventually] waits. It is long because a test machine may be very busy.
const Patience = 4 * time.Minute

// Eventually calls check until it returns nil. After [Patience] it ends the test with the last error.
func Eventually(tb testing.TB, check func() error) {
	tb.Helper()
	poll(tb, Patience, check)
}

func poll(tb testing.TB, patience time.Duration, check func() error) {
	tb.Helper()
	deadline := time.Now().Add(patience)
	for {
		began := time.Now()
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			tb.Fatalf("after %s: %v", patience, err)
		}
		// A cheap check is repeated often. A costly one must leave the machine to what it waits for.
		time.Sleep(min(20*time.Millisecond+3*time.Since(began), 2*time.Second))
	}
}

// Eventually is the package's [Eventually] with the user's own patience.
func (u *User) Eventually(check func() error) {
	u.Helper()
	poll(u, u.Patience, check)
}

// Await waits until done reports true. The failure reads "still waiting for", and then what.
func (u *User) Await(what string, done func() bool) {
	u.Helper()
	u.Eventually(func() error {
		if done() {
			return nil
		}
		return fmt.Errorf("still waiting for %s", what)
	})
}

// AwaitText waits until the text that read returns holds each part, and returns that text.
func (u *User) AwaitText(read func() string, parts ...string) (text string) {
	u.Helper()
	u.Eventually(func() error {
		text = read()
		return missing(text, parts)
	})
	return text
}
