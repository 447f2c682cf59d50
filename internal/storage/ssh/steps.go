package ssh

import (
	"context"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
)

// RunSteps implements [storage.StepRunner]. After a cut it runs them all again.
func (s *Store) RunSteps(ctx context.Context, stages ...[]storage.Step) ([][]storage.StepResult, error) {
	return Call(ctx, s, func(login *Login) ([][]storage.StepResult, error) {
		if login.client == nil {
			return storage.RunSteps(ctx, login.Machine, stages...)
		}
		return remote.RunSteps(ctx, login.client, stages...)
	})
}
