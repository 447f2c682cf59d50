package local

import (
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/job"
)

func TestConformance(t *testing.T) {
	m := newMachine(t, "slots: 32, gpus: 0")
	drivertest.Run(t, drivertest.Harness{
		Parallel:  8,
		NewClient: func(t *testing.T) *stint.Client { return m.NewClient(t, local.Backend()) },
	})
}

func (m *machine) trials(sweep string) []job.Status {
	client := m.Client(local.Backend())
	trials, err := client.List(m.Context(), job.Filter{TrialsOf: sweep})
	if m.Check(err); len(trials) == 0 {
		m.Fatalf("%s has no trials", sweep)
	}
	return trials
}
