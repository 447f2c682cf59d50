//go:build e2e

package kubernetes

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/testbed/cluster"
)

// startPrometheus runs a real Prometheus that scrapes metrics, and returns its URL.
func startPrometheus(t *testing.T, metrics func() string) string {
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, metrics()) }))
	t.Cleanup(exporter.Close)
	dir := t.TempDir()
	config := fmt.Sprintf("global: {scrape_interval: 1s}\nscrape_configs: [{job_name: gpus, static_configs: [{targets: [%q]}]}]\n", exporter.Listener.Addr())
	if err := os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().String()
	listener.Close()
	server := exec.CommandContext(t.Context(), "prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address="+address)
	server.Dir = dir
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	return "http://" + address
}

func TestUsagePortsAndNodesOfARunningJob(t *testing.T) {
	u := newUser(t)
	id := u.submit("--gpus", "1", "--", "sh", "-c", "echo page > index.html; echo loss=0.25; echo ready; exec httpd -f -p 127.0.0.1:8080")
	u.says("logs "+id, "ready")
	pod := u.ns.Kubectl(t, "get", "pods", "-o", "jsonpath={.items[0].metadata.name}")
	u.settings = []string{`links: {logs: "https://logs.example.org/{{namespace}}/{{pod}}"}`, "prometheus: " + startPrometheus(t, func() string {
		labels := fmt.Sprintf(`{gpu="3",namespace=%q,pod=%q}`, u.ns.Name, pod)
		return "DCGM_FI_DEV_GPU_UTIL" + labels + " 87\nDCGM_FI_DEV_FB_USED" + labels + " 1024\nDCGM_FI_DEV_FB_FREE" + labels + " 3072\n"
	})}
	u.configure(u.ns.Kubeconfig)
	u.equal(u.get(id).Links, "[{logs https://logs.example.org/"+u.ns.Name+"/"+pod+"}]")

	client := u.client(t)
	defer client.Close()
	j, err := client.Find(t.Context(), id)
	u.check(err)
	u.eventually(func() string {
		telemetry, err := j.Telemetry(t.Context())
		u.check(err)
		usage := telemetry[0].Usage
		if len(usage) == 0 || len(usage[len(usage)-1].GPUs) == 0 || usage[len(usage)-1].MemoryBytes == nil || len(telemetry[0].Curves["loss"]) == 0 {
			return fmt.Sprintf("%+v", telemetry)
		}
		gpu := usage[len(usage)-1].GPUs[0]
		return fmt.Sprint(telemetry[0].Curves["loss"][0].Value, " ", gpu.ID, " ", *gpu.Percent, job.Bytes(*gpu.MemoryBytes), job.Bytes(*gpu.MemoryTotalBytes))
	}, "0.25 3 87 1Gi 4Gi")

	web := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return j.Dial(ctx, "", 8080) }}}
	response, err := web.Get("http://job/index.html")
	u.check(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	u.equal(fmt.Sprint(string(page), err), "page\n<nil>")

	// With no rights beyond the namespace, the output is thinner.
	holds := func(node job.Node) bool {
		return slices.ContainsFunc(node.Holders, func(h job.Holder) bool { return h.Job == id && h.GPUs == 1 })
	}
	nodes, err := client.Nodes(t.Context())
	if u.check(err); len(nodes) != 1 || !holds(nodes[0]) || nodes[0].GPUsBusy != nil {
		t.Errorf("the nodes are %+v, want the job's, with no count of busy GPUs", nodes)
	}
	u.configure(cluster.AdminKubeconfig(t))
	admin := u.client(t)
	defer admin.Close()
	nodes, err = admin.On("cluster", u.ns.Name).Nodes(t.Context())
	u.check(err)
	if i := slices.IndexFunc(nodes, holds); i < 0 || nodes[i].GPUs < 1 || *nodes[i].GPUsBusy < 1 || nodes[i].State != "ready" {
		t.Errorf("the nodes are %+v, want the job's with its GPUs", nodes)
	}
}

func TestDoctorFindsWhatIsMissing(t *testing.T) {
	u := newUser(t, onClaim, "queue: team")
	report := u.start("doctor", "--on", "cluster").exits(1).stdout.String()
	u.contains(report, "you have all that stint needs", "there is no queue team", `"scratch" not found`)
	u.ns.Claim(t, "scratch")
	u.ns.Queue(t, "team", 0)
	if report := u.stint("doctor", "--on", "cluster"); !strings.Contains(report, "claim scratch is bound") {
		t.Errorf("the report is:\n%s", report)
	}
}

func TestOpenReachesTensorBoardInAPod(t *testing.T) {
	slow(t)
	u := newUser(t)
	id := u.submit("--image", cluster.Image("observe"), "--tensorboard=runs", "--", "sh", "-c", untilTold)
	u.says("logs "+id, "ready")
	open := u.start("open", id)
	open.prints("TensorBoard: http://127.0.0.1:")
	_, address, _ := strings.Cut(open.stdout.String()+open.stderr.String(), "TensorBoard: ")
	u.eventually(func() string {
		response, err := http.Get(strings.Fields(address)[0] + "data/environment")
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}, `"data_location"`, "runs")
	u.check(open.cmd.Process.Signal(os.Interrupt))
	_ = open.cmd.Wait()
}
