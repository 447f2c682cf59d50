package stint

import (
	"cmp"
	"context"
	"slices"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// addEnvironment adds what the job ran with. If that cannot be read, the rest of the status is still of use.
func (j *Job) addEnvironment(ctx context.Context, status *job.Status) {
	reader, ok := j.driver.(driver.EnvironmentReader)
	if !ok || status.Sweep != nil || status.Foreign || status.Attempt == 0 {
		return
	}
	for _, replica := range firstOfEachRole(status.Replicas) {
		observed, err := reader.Environment(ctx, j.ID(), status.Attempt, replica.Name)
		if err != nil {
			status.Warnings = append(status.Warnings, "the record of its Python, packages and GPUs cannot be read: "+err.Error())
		}
		env := describeReplica(status, replica, observed)
		// Rank 0 may be a launcher, whose workers run the Python.
		if status.Environment == nil || env.Python != "" {
			status.Environment = env
		}
		if err != nil || env.Python != "" {
			return
		}
	}
}

// firstOfEachRole leaves out the replicas that never had a machine.
func firstOfEachRole(replicas []job.Replica) []job.Replica {
	placed := slices.DeleteFunc(slices.Clone(replicas), func(r job.Replica) bool { return r.Node == "" })
	return slices.CompactFunc(placed, func(a, b job.Replica) bool { return a.Role == b.Role })
}

// describeReplica adds what the status knows to what the replica's agent observed, which may be nil.
func describeReplica(status *job.Status, replica job.Replica, observed *job.Environment) *job.Environment {
	env := cmp.Or(observed, &job.Environment{})
	env.Replica = replica.Name
	env.Host = replica.Node
	if status.Spec != nil {
		if slot, ok := status.Spec.Slot(replica.Rank); ok {
			env.Image = slot.Role.Image
		}
	}
	if status.Code != nil && env.Commit == "" {
		env.Commit = status.Code.Commit
		env.Dirty = status.Code.Dirty
	}
	return env
}
