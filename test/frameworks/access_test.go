//go:build e2e

package frameworks

import (
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/agent/jobkey"
	"github.com/stintml/stint/test/harness"
)

// startWaiting starts a script that prints "cluster-at URL" and goes on when release is called.
func (p *project) startWaiting(framework, script string) (address string, release func()) {
	p.Helper()
	gate := filepath.Join(p.TempDir(), "gate")
	p.run("-d", "--conda", harness.Conda(framework), "--framework", framework, "--nodes", "2", "--procs-per-node", "1", "--", p.fixture(script), gate).Exits(0)
	address = regexp.MustCompile(`cluster-at \w+://(\S+)`).FindStringSubmatch(p.AwaitLog(jobID, "cluster-at ", 1))[1]
	return address, func() {
		p.Write(gate, "")
	}
}

// listensOnLoopbackOnly checks the TCP ports of the project's processes, of which address must be one.
func (p *project) listensOnLoopbackOnly(address string) {
	p.Helper()
	var found []string
	for line := range strings.Lines(p.Exec("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes").Exits(0).Stdout) {
		_, pid, _ := strings.Cut(line, "pid=")
		pid, _, _ = strings.Cut(pid, ",")
		if environ, _ := os.ReadFile("/proc/" + pid + "/environ"); !strings.Contains(string(environ), "STINT_HOME="+p.StintHome) {
			continue
		}
		host, port, _ := net.SplitHostPort(strings.Fields(line)[3])
		if !net.ParseIP(host).IsLoopback() {
			p.Errorf("open to the network: %s", line)
		}
		found = append(found, net.JoinHostPort(net.ParseIP(host).String(), port))
	}
	if !slices.Contains(found, address) {
		p.Errorf("%s is not among the job's ports, %q", address, found)
	}
}

func TestDaskAdmitsOnlyTheJob(t *testing.T) {
	p := slowProject(t)
	scheduler, release := p.startWaiting("dask", "dask_waiting.py")
	p.listensOnLoopbackOnly(scheduler)
	other, err := jobkey.Certificate([]byte("another job's key"))
	if err != nil {
		t.Fatal(err)
	}
	for name, config := range map[string]*tls.Config{
		"another job's certificate": {InsecureSkipVerify: true, Certificates: []tls.Certificate{other}},
		"no certificate":            {InsecureSkipVerify: true},
		"plain text":                nil,
	} {
		conn, err := net.Dial("tcp", scheduler)
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(p.Patience))
		if config != nil {
			conn = tls.Client(conn, config)
		} else {
			_ = conn.(*net.TCPConn).CloseWrite()
		}
		// Dask greets whoever it admits with more than the 7 bytes of a TLS alert.
		if n, _ := conn.Read(make([]byte, 64)); n > 7 {
			t.Errorf("%s was greeted", name)
		}
		conn.Close()
	}
	release()
	p.Stint("wait", jobID)
	p.Try("logs", jobID).Prints("sum=4950 workers=2")
}

func TestBrokenTLSConnectionSparesTheOthersOfADaskJob(t *testing.T) {
	p := slowProject(t)
	p.run("--conda", harness.Conda("dask"), "--framework", "dask", "--", p.fixture("broken_neighbour.py")).
		Exits(0).Prints("broken BrokenPipeError", "idle SSLWantReadError").Omits("TLS handshake failed")
}

func TestSparkAdmitsOnlyTheJob(t *testing.T) {
	p := slowProject(t)
	master, release := p.startWaiting("spark", "spark_waiting.py")
	p.listensOnLoopbackOnly(master)
	p.Write("other/spark-defaults.conf", "")
	out := p.Exec("env", "SPARK_CONF_DIR=other", "SPARK_LOCAL_IP=127.0.0.1", "JAVA_HOME="+harness.Conda("spark")+"/lib/jvm", "PATH="+harness.Conda("spark")+"/bin:"+os.Getenv("PATH"),
		"spark-class", "org.apache.spark.deploy.Client", "kill", "spark://"+master, "driver-0")
	out.Prints("Expected SaslMessage").Omits("does not exist")
	release()
	p.Stint("wait", jobID)
	p.Try("logs", jobID).Prints("sum=4950")
}
