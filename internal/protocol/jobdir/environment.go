package jobdir

import (
	"context"
	"path"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/job"
)

// Environment is what an agent observed of its replica's Python and GPUs. It is no part of
// the [Record], because a list of packages is larger than a termination message may be.
type Environment struct {
	Version int `json:"version"`
	job.Environment
}

var _ driver.EnvironmentReader = Reader{}

// Environment is [driver.EnvironmentReader.Environment].
func (r Reader) Environment(ctx context.Context, id string, attempt int, replica string) (*job.Environment, error) {
	stored, err := readJSON[Environment](ctx, r.Store, path.Join(Replica(id, attempt, replica), EnvironmentFile))
	if stored == nil {
		return nil, ignore.Errors(err, errDamaged)
	}
	return &stored.Environment, nil
}
