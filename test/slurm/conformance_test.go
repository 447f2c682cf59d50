//go:build e2e

package slurm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/slurm"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/test/harness/testbin"
)

func (u *user) newClient(t *testing.T) *stint.Client {
	client, err := stint.New(stint.Options{Home: u.home, BinDir: testbin.Dir(t), Backends: []driver.Backend{slurm.Backend()}})
	check(t, err)
	return client
}

func (u *user) client() *stint.Client {
	client := u.newClient(u.T)
	u.Cleanup(func() { check(u.T, client.Close()) })
	return client
}

func conform(u *user) {
	drivertest.Run(u.T, drivertest.Harness{
		Parallel:  6,
		NewClient: u.newClient,
		Records: func(t *testing.T, id string) string {
			records := u.slurm("scontrol", "show", "job")
			for _, name := range []string{"job.json", "plan.json", "batch.sh", "slurm-id"} {
				data, err := os.ReadFile(filepath.Join(u.storage, "jobs", id, name))
				check(t, err)
				records += string(data)
			}
			// The controller keeps each job's script and environment here.
			kept, _ := filepath.Glob(filepath.Join(clusterDir, "state", "hash.*", "job.*", "*"))
			for _, name := range kept {
				data, _ := os.ReadFile(name) // other jobs come and go
				records += strings.ReplaceAll(string(data), "\x00", "\n")
			}
			return records
		},
	})
}

func TestConformanceDirect(t *testing.T) {
	t.Parallel()
	conform(direct(t))
}

func TestConformanceOverSSH(t *testing.T) {
	t.Parallel()
	conform(overSSH(t))
}
