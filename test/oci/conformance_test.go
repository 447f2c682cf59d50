//go:build e2e

package oci_test

import (
	"os"
	"testing"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/backend/oci"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/test/harness/testbin"
)

func newClient(t *testing.T, home string, backends []driver.Backend) *stint.Client {
	client, err := stint.New(stint.Options{Home: home, BinDir: testbin.Dir(t), Backends: backends})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestConformance(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	drivertest.Run(t, drivertest.Harness{
		NewClient: func(t *testing.T) *stint.Client { return newClient(t, u.home, []driver.Backend{oci.Backend()}) },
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
		NewClient: func(t *testing.T) *stint.Client { return newClient(t, "", all.Backends()).On(target, "") },
		Timeout:   90 * time.Minute,
	})
}
