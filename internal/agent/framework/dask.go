package framework

import (
	_ "embed"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/jobkey"
	"github.com/stintml/stint/internal/agent/launch"
)

const daskEncryption = "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"

//go:embed clear_tls_errors.py
var clearTLSErrors []byte

// dask runs a scheduler and workers, which `Client()` finds with no arguments.
func dask(r *replica) (launch.Launch, error) {
	protocol := "tcp"
	var key []byte
	if !strings.EqualFold(r.Slot.Role.Env[daskEncryption], "false") {
		var err error
		if key, err = r.key("dask"); err == nil {
			err = secureDask(r, key)
		}
		protocol = "tls"
		if err != nil {
			return launch.Launch{}, err
		}
	}
	self := r.self()
	url := protocol + "://" + address(r.members[0], 0)
	python := r.Python(r.env)
	r.set("DASK_SCHEDULER_ADDRESS", url)
	// Scripts for Oracle's ADS join these two, with no scheme.
	r.set("SCHEDULER_IP", r.members[0].Host)
	r.set("SCHEDULER_PORT", r.members[0].Ports[0])
	r.set("DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME", protocol)
	// The web pages ask for no certificate, and a worker serves some even with no dashboard.
	daemon := func(module string, webPort int) []string {
		return []string{python, "-m", "distributed.cli." + module, "--protocol", protocol, "--host", self.Host,
			"--dashboard-address", net.JoinHostPort(launch.Loopback, strconv.Itoa(webPort))}
	}
	master := append(daemon("dask_scheduler", self.Ports[1]), "--port", strconv.Itoa(self.Ports[0]))

	procs := r.procs(r.Slot.Rank)
	worker := append(daemon("dask_worker", 0), url, "--name", self.Name,
		"--nworkers", strconv.Itoa(procs), "--no-dashboard", "--local-directory", r.temp("dask"))
	if n := r.cores(); n > 0 {
		worker = append(worker, "--nthreads", strconv.Itoa(max(n/procs, 1)))
	}
	if memory := r.Resources().Memory; memory > 0 {
		worker = append(worker, "--memory-limit", fmt.Sprint(int64(memory)/int64(procs)))
	}
	return r.cluster(key, r.process(master...), r.process(worker...), r.process(r.command...))
}

// secureDask has both ends of every connection show the job's certificate, since Dask runs the code of whoever reaches it.
func secureDask(r *replica, key []byte) error {
	text, err := jobkey.PEM(key)
	if err != nil {
		return err
	}
	path, err := r.WriteTemp("dask.pem", text, 0o600)
	if err != nil {
		return err
	}
	r.unsetInherited("DASK_DISTRIBUTED__COMM__TLS__")
	r.set("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", path)
	for _, part := range []string{"SCHEDULER", "WORKER", "CLIENT"} {
		r.set("DASK_DISTRIBUTED__COMM__TLS__"+part+"__CERT", path)
		r.set("DASK_DISTRIBUTED__COMM__TLS__"+part+"__KEY", path)
	}
	r.set(daskEncryption, "True")
	return r.HookPython(r.env, "clear_tls_errors", clearTLSErrors)
}
