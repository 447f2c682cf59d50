//go:build e2e && linux

package aws_test

import (
	"fmt"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/awsbatch"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/test/harness"
)

func TestConformance(t *testing.T) {
	a := newAccount(t)
	drivertest.Run(t, drivertest.Harness{
		Parallel: 8,
		NewClient: func(t *testing.T) *stint.Client {
			elsewhere := harness.NewUser(t)
			elsewhere.Configure(a.config)
			return elsewhere.NewClient(t, awsbatch.Backend())
		},
		Records: func(t *testing.T, id string) string {
			shown := fmt.Sprintf("%s%s", readObject(t, a.storage, "batch/"+id+".json"), readObject(t, a.storage, "jobs/"+id+"/plan.json"))
			for _, request := range a.Requests("SubmitServiceJob") {
				shown += string(request.Body)
			}
			return shown
		},
	})
	a.validateRequests()
}
