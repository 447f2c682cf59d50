package framework

import (
	"fmt"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/job"
)

// mpiHost is a node that runs workers.
type mpiHost struct {
	name  string
	slots int
}

func slots(hosts []mpiHost) (total int) {
	for _, h := range hosts {
		total += h.slots
	}
	return total
}

// alias is the launcher's name for a replica. Replicas may share a machine, and
// a launcher must take each, its own too, for another host. A number needs no DNS.
func alias(rank int) string {
	return fmt.Sprintf("127.77.%d.%d", rank/250, rank%250+1)
}

// The files in TempDir that list the hosts, as Open MPI and as MPICH read them.
const (
	slotsHostfile = "hostfile"
	colonHostfile = "hosts"
	peersFile     = "peers.json"
)

// writeHosts tells the launcher of the job's nodes, and tells ssh's stand-in first.
func writeHosts(r *replica, members []launch.Member, key []byte) ([]mpiHost, error) {
	p := peers{Addresses: map[string]string{}, Key: key, Patience: r.Plan.Spec.StartDeadline()}
	var hosts []mpiHost
	for _, m := range inRoles(members, job.RoleMain, job.RoleWorker) {
		hosts = append(hosts, mpiHost{alias(m.Rank), r.procs(m.Rank)})
		p.Addresses[alias(m.Rank)] = address(m, 0)
	}
	if len(hosts) == 0 {
		return nil, job.Errorf(job.ErrInvalid, "the launcher has no node to start processes on: add a worker role")
	}
	if r.alone() {
		hosts[0].name = "localhost"
	}
	if err := saveJSON(r.temp(peersFile), p); err != nil {
		return nil, err
	}
	for name, format := range map[string]string{slotsHostfile: "%s slots=%d\n", colonHostfile: "%s:%d\n"} {
		var text []byte
		for _, h := range hosts {
			text = fmt.Appendf(text, format, h.name, h.slots)
		}
		if _, err := r.WriteTemp(name, text, 0o600); err != nil {
			return nil, err
		}
	}
	return hosts, nil
}
