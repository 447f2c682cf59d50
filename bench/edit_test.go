//go:build e2e

package bench

import "testing"

// TestEdit measures the loop of editing a file and running again, in a large project and from far away.
func TestEdit(t *testing.T) {
	t.Run("detach", editDetach)
}

func editDetach(t *testing.T) {
	u := farAway(t, roundTrip)
	times := medians(11, func() { u.Submit("--hold", "--no-workdir", "--", "true") }, func() { u.overSSH("true") })
	atMost(t, 4, times[0], "ssh true", times[1])
}
