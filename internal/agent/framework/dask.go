package framework

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/jobkey"
	"github.com/stintml/stint/internal/agent/launch"
)

const daskEncryption = "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"

// dask runs a scheduler and workers, which `Client()` finds with no arguments.
func dask(r *replica) (launch.Launch, error) {
	protocol := "tcp"
	if !strings.EqualFold(r.Slot.Role.Env[daskEncryption], "false") {
		protocol = "tls"
		if err := secureDask(r); err != nil {
			return launch.Launch{}, err
		}
	}
	self, url, python := r.self(), protocol+"://"+address(r.members[0], 0), r.Python(r.env)
	r.set("DASK_SCHEDULER_ADDRESS", url)
	scheduler := []string{python, "-m", "distributed.cli.dask_scheduler", "--protocol", protocol,
		"--host", self.Host, "--port", strconv.Itoa(self.Ports[0]), "--dashboard-address", address(self, 1)}

	procs := r.procs(r.Slot.Rank)
	worker := []string{python, "-m", "distributed.cli.dask_worker", url, "--protocol", protocol, "--host", self.Host, "--name", self.Name,
		"--nworkers", strconv.Itoa(procs), "--no-dashboard", "--local-directory", filepath.Join(r.TempDir, "dask")}
	if n := cores(r.Slot); n > 0 {
		worker = append(worker, "--nthreads", strconv.Itoa(max(n/procs, 1)))
	}
	if memory := resources(r.Slot).Memory; memory > 0 {
		worker = append(worker, "--memory-limit", fmt.Sprint(int64(memory)/int64(procs)))
	}
	// The dashboard's port, since an abandoned TLS handshake can make Python drop its other connections.
	return r.cluster(1, r.process(scheduler...), r.process(worker...), r.process(r.command...)), nil
}

// secureDask has every connection use the job's certificate, since a Dask
// scheduler runs the code of whoever reaches it.
func secureDask(r *replica) error {
	key, err := r.key("dask")
	if err != nil {
		return err
	}
	certificate, err := jobkey.Certificate(key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	if err != nil {
		return err
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	path, err := r.WriteTemp("dask.pem", text, 0o600)
	for _, name := range []string{"CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT"} {
		r.set("DASK_DISTRIBUTED__COMM__TLS__"+name, path)
	}
	r.set(daskEncryption, "True")
	return err
}
