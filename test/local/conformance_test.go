package local

import (
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

func TestConformance(t *testing.T) {
	m := newMachine(t, "slots: 32, gpus: 0")
	drivertest.Run(t, drivertest.Harness{
		Parallel:  8,
		NewClient: m.newClient,
	})
}

func (m *machine) newClient(t *testing.T) *stint.Client {
	client, err := stint.New(stint.Options{Home: m.home, BinDir: testbin.Dir(t), Backends: []driver.Backend{local.Backend()}})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func (m *machine) trials(sweep string) []job.Status {
	client := m.newClient(m.T)
	defer client.Close()
	trials, err := client.List(m.Context(), job.Filter{TrialsOf: sweep})
	if m.check(err); len(trials) == 0 {
		m.Fatalf("%s has no trials", sweep)
	}
	return trials
}
