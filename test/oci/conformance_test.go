//go:build e2e

package oci_test

import (
	"os"
	"testing"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/backend/oci"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	conform(t, newUserWith(t, true, harsh))
}

func TestConformanceOnceMoreSlowly(t *testing.T) {
	t.Parallel()
	conform(t, newUser(t, true))
}

func conform(t *testing.T, u *user) {
	drivertest.Run(t, drivertest.Harness{
		NewClient: func(t *testing.T) *stint.Client { return u.NewClient(t, oci.Backend()) },
		Parallel:  8,
		Records:   func(*testing.T, string) string { return u.cloud.Visible() },
	})
}

// TestLiveAccount is run by live.sh.
func TestLiveAccount(t *testing.T) {
	target := os.Getenv("STINT_TEST_OCI_TARGET")
	if target == "" {
		t.Skip("it costs money: test/oci/live.sh runs it")
	}
	drivertest.Run(t, drivertest.Harness{
		NewClient: func(t *testing.T) *stint.Client {
			client, err := stint.New(stint.Options{BinDir: testbin.Dir(t), Backends: all.Backends()})
			harness.Check(t, err)
			return client.On(target, "")
		},
		Timeout: 90 * time.Minute,
	})
}
