//go:build e2e

package slurm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/slurm"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/test/harness"
)

func (u *user) client() *stint.Client { return u.Client(slurm.Backend()) }

func conform(u *user) {
	drivertest.Run(u.T, drivertest.Harness{
		Parallel:  6,
		NewClient: func(t *testing.T) *stint.Client { return u.NewClient(t, slurm.Backend()) },
		Records: func(t *testing.T, id string) string {
			records := u.Must("scontrol", "show", "job")
			for _, name := range []string{"job.json", "plan.json", "batch.sh", "slurm-id"} {
				data, err := os.ReadFile(filepath.Join(u.storage, "jobs", id, name))
				harness.Check(t, err)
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
