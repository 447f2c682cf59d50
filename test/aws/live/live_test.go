//go:build e2e

package live_test

import (
	"os"
	"testing"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/test/harness/testbin"
)

// TestConformance runs in the user's own account, and is billed to it.
func TestConformance(t *testing.T) {
	target := os.Getenv("STINT_LIVE_AWS_TARGET")
	if target == "" {
		t.Skip("it runs only through test/aws/live.sh")
	}
	drivertest.Run(t, drivertest.Harness{
		Timeout: time.Hour,
		NewClient: func(t *testing.T) *stint.Client {
			client, err := stint.New(stint.Options{BinDir: testbin.Dir(t), Backends: all.Backends()})
			if err != nil {
				t.Fatal(err)
			}
			return client.On(target, "")
		},
	})
}
