package lifecycle

import (
	"context"
	"path"
	"strconv"

	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
)

// secretsDir holds a folder for each job with secrets. They lie apart, so that a bucket's policy can guard them and expire them.
const secretsDir = "secrets"

// SecretsFile returns the name of a job's secrets.
func SecretsFile(id string) string { return path.Join(secretsDir, id, "job.json") }

// TrialSecretsFile returns the name of one trial's own copy of its sweep's secrets. See [plan.Site.ErasePrivateEarly].
func TrialSecretsFile(sweep, trial string) string {
	return path.Join(secretsDir, sweep, "trial-"+trial+".json")
}

// secretsFiles returns the files from which a plan's agents read their secrets.
func secretsFiles(p *plan.Plan) []string {
	if p.Spec.Sweep == nil || !p.Site.ErasePrivateEarly {
		return []string{SecretsFile(p.Spec.ID)}
	}
	names := make([]string, p.Spec.Sweep.Len())
	for i := range names {
		names[i] = TrialSecretsFile(p.Spec.ID, strconv.Itoa(i))
	}
	return names
}

func (js *Jobs[R]) eraseSecrets(ctx context.Context, j *Job[R]) error {
	if js.SecretsPath != nil {
		return j.Store.Remove(ctx, js.SecretsPath(j.ID))
	}
	return EraseSecrets(ctx, j.Store, j.ID)
}

// EraseSecrets removes the secrets of a job or sweep.
func EraseSecrets(ctx context.Context, store storage.Store, id string) error {
	// Most jobs have none. Deleting would then fail for someone who may only read, and leave a marker in a versioned bucket.
	dir := path.Join(secretsDir, id)
	if names, err := store.Children(ctx, dir); err != nil || len(names) == 0 {
		return err
	}
	return store.Remove(ctx, dir)
}
