package local

import (
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/internal/testbin"
)

func TestConformance(t *testing.T) {
	m := newMachine(t, "slots: 32, gpus: 0")
	drivertest.Run(t, drivertest.Harness{
		Parallel: 8,
		NewClient: func(t *testing.T) *stint.Client {
			client, err := stint.New(stint.Options{Home: m.home, BinDir: testbin.Dir(t), Backends: []driver.Backend{local.Backend()}})
			if err != nil {
				t.Fatal(err)
			}
			return client
		},
	})
}
