// Package all lists the backends that the stint command has.
package all

import (
	"github.com/stintml/stint/backend/awsbatch"
	"github.com/stintml/stint/backend/kubernetes"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/backend/oci"
	"github.com/stintml/stint/backend/slurm"
	"github.com/stintml/stint/driver"
)

// Backends returns every backend, for stint.Options.
func Backends() []driver.Backend {
	return []driver.Backend{
		// One line for each.
		awsbatch.Backend(),
		local.Backend(),
		kubernetes.Backend(),
		oci.Backend(),
		slurm.Backend(),
	}
}
