package framework

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// setInterface has Gloo and NCCL use the interface on which the agents met. Left alone, Gloo takes the address
// of the host's name, which may be loopback, and NCCL takes the first interface, which may lead to no peer.
func setInterface(r *replica) {
	if len(r.members) < 2 && !r.Plan.Spec.Nodes.Elastic() {
		return
	}
	name := r.networkInterface()
	if name == "" {
		return
	}
	r.setDefault("GLOO_SOCKET_IFNAME", name)
	if !ncclFileNamesInterface(r.env) {
		interfaces, _ := net.Interfaces() // networkInterface has just read them
		r.setDefault("NCCL_SOCKET_IFNAME", ncclName(name, interfaces))
	}
}

// ncclName spells an interface for NCCL, which takes a name as a prefix unless it starts with "=".
func ncclName(name string, interfaces []net.Interface) string {
	if slices.ContainsFunc(interfaces, func(other net.Interface) bool { return other.Name != name && strings.HasPrefix(other.Name, name) }) {
		return "=" + name
	}
	return name
}

// ncclFileNamesInterface reports whether the user or the site chose an interface in a file, which a variable would override.
func ncclFileNamesInterface(env map[string]string) bool {
	for _, file := range []string{cmp.Or(env["NCCL_CONF_FILE"], filepath.Join(env["HOME"], ".nccl.conf")), "/etc/nccl.conf"} {
		text, _ := os.ReadFile(file) // most machines have neither
		if strings.Contains("\n"+string(text), "\nNCCL_SOCKET_IFNAME=") {
			return true
		}
	}
	return false
}

// onLoopback reports whether the job's nodes are all this machine.
func (r *replica) onLoopback() bool {
	host := r.self().Host
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// networkInterface returns the name of the interface that the peers reach this replica by, or "".
func (r *replica) networkInterface() string {
	ip := net.ParseIP(r.self().Host)
	interfaces, _ := net.Interfaces() // With none, the framework chooses.
	for _, candidate := range interfaces {
		if r.onLoopback() && candidate.Flags&net.FlagLoopback != 0 {
			return candidate.Name
		}
		addresses, _ := candidate.Addrs()
		for _, a := range addresses {
			if network, ok := a.(*net.IPNet); ok && network.IP.Equal(ip) {
				return candidate.Name
			}
		}
	}
	return ""
}
