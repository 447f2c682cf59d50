package driver_test

import (
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/job"
)

func TestTheExampleConforms(t *testing.T) {
	home := t.TempDir()
	d := &inline{jobs: map[string]job.Status{}, logs: map[string][]byte{}}
	backend := driver.Backend{
		Name: "inline", Implicit: true, Settings: func() any { return new(struct{}) },
		Open: func(driver.Target) (driver.Driver, error) { return d, nil },
	}
	drivertest.Run(t, drivertest.Harness{
		NoAgent: true,
		NewClient: func(t *testing.T) *stint.Client {
			client, err := stint.New(stint.Options{Home: home, Backends: []driver.Backend{backend}})
			if err != nil {
				t.Fatal(err)
			}
			return client.On("inline", "")
		},
	})
}
