package framework

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/shell"
)

const discoveryScript = "discover_hosts.sh"

// horovod has rank 0 run horovodrun. In an elastic job that polls a script for the current hosts.
func horovod(r *replica) (launch.Launch, error) {
	if r.Slot.Rank == 0 && !r.launchesItself() && r.LookPath(r.env, "horovodrun") == "" {
		return launch.Launch{}, launch.NotFound("a Horovod job needs horovodrun, and this node's PATH has none")
	}
	command := func(hosts []mpiHost) []string {
		argv := []string{"horovodrun", "--disable-cache", "--start-timeout", strconv.Itoa(int(r.Plan.Spec.StartDeadline().Seconds())), "-np", strconv.Itoa(slots(hosts))}
		if name := r.networkInterface(); name != "" {
			argv = append(argv, "--network-interface", name)
		}
		if size := r.Plan.Spec.Nodes; size.Elastic() {
			each := hosts[len(hosts)-1].slots
			return append(argv, "--min-np", strconv.Itoa(slots(hosts)), "--max-np", strconv.Itoa(slots(hosts)+(size.Max-size.Min)*each),
				"--host-discovery-script", shell.Quote(r.temp(discoveryScript)))
		}
		list := make([]string, len(hosts))
		for i, h := range hosts {
			list[i] = fmt.Sprintf("%s:%d", h.name, h.slots)
		}
		return append(argv, "-H", strings.Join(list, ","))
	}
	return remoteLaunch(r, remoteLauncher{argv: command, addVariables: addHorovodVariables})
}

func addHorovodVariables(r *replica, env map[string]string) (err error) {
	launch.PrependPath(env, "PATH", r.temp("ssh")) // horovodrun can only be given ssh by its PATH
	env["STINT_HOST_DISCOVERY"], err = writeScript(r, discoveryScript, "exec cat %s\n", r.temp(colonHostfile))
	return err
}
