package framework

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/rsh"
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

// hostList tells the launcher of the job's nodes, as they come and go.
type hostList struct {
	replica *replica
	key     []byte
	// seen holds, by rank, each address that a replica has had.
	seen map[int][]string
}

// alias returns the launcher's name for a replica. Replicas may share a machine, but the launcher must treat each one as a
// remote host. An IP address needs no DNS. A replica that rejoins gets a new name, because horovodrun blacklists a host that
// it has lost.
func (l *hostList) alias(m launch.Member) string {
	if seen := l.seen[m.Rank]; len(seen) == 0 || seen[len(seen)-1] != address(m, 0) {
		l.seen[m.Rank] = append(seen, address(m, 0))
	}
	const first, count = 77, 170
	return fmt.Sprintf("127.%d.%d.%d", first+(len(l.seen[m.Rank])-1)%count, m.Rank/250, m.Rank%250+1)
}

// The files in TempDir that list the hosts, as Open MPI and as MPICH read them.
const (
	slotsHostfile = "hostfile"
	colonHostfile = "hosts"
	peersFile     = "peers.json"
)

// write updates the list for the ssh replacement, and then the hostfiles, so that the launcher never names an unknown host.
func (l *hostList) write(members []launch.Member) ([]mpiHost, error) {
	r := l.replica
	p := peers{Addresses: map[string]string{}, Key: l.key, Timeout: r.Plan.Spec.StartDeadline()}
	var hosts []mpiHost
	for _, m := range inRoles(members, job.RoleMain, job.RoleWorker) {
		name := l.alias(m)
		hosts = append(hosts, mpiHost{name, r.procs(m.Rank)})
		p.Addresses[name] = address(m, 0)
	}
	if len(hosts) == 0 {
		return nil, job.Errorf(job.ErrInvalid, "the launcher has no node to start processes on: add a worker role")
	}
	if r.localOnly {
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

// exitSSH is what ssh exits with when it fails itself.
const exitSSH = 255

// peers is what `stint-agent __ssh` knows of the job's nodes.
type peers struct {
	// Addresses maps the names that the launcher uses to HOST:PORT.
	Addresses map[string]string
	Key       []byte
	Timeout   time.Duration
}

func runSSH(ctx context.Context, args []string) int {
	var p peers
	if err := loadArgument(args, &p); err != nil {
		return fail(exitSSH, err)
	}
	name, text, err := rsh.ParseArgs(args[1:])
	if err != nil {
		return fail(exitSSH, fmt.Errorf("the job's stand-in for ssh: %w", err))
	}
	address, ok := p.Addresses[name]
	if !ok {
		return fail(exitSSH, fmt.Errorf("%s is not one of the job's nodes: take them from the file that STINT_HOSTFILE names", name))
	}
	code, err := rsh.Run(ctx, address, p.Key, rsh.Command{Text: text, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Timeout: p.Timeout})
	if err != nil {
		return fail(exitSSH, err)
	}
	return code
}
