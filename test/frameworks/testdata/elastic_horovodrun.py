"""Starts the command on each host as it is discovered, with Horovod's own parts."""

import shlex
import subprocess
import time

from horovod.runner.elastic.discovery import HostDiscoveryScript
from horovod.runner.launch import parse_args
from horovod.runner.util.remote import get_remote_command

if __name__ == "__main__":
    args = parse_args()
    discovery = HostDiscoveryScript(args.host_discovery_script, args.slots)
    known: dict[str, int] = {}
    while True:
        hosts = discovery.find_available_hosts_and_slots()
        for host in hosts.keys() - known.keys():
            subprocess.run(get_remote_command(shlex.quote(shlex.join(args.command)), host), shell=True, check=True)
        if hosts != known:
            print(f"processes={sum(hosts.values())} of {args.min_num_proc}:{args.max_num_proc}")
        known = hosts
        time.sleep(1)
