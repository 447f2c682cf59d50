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
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/backend/kubernetes"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

// startPrometheus runs a real Prometheus that scrapes metrics, and returns its URL.
func startPrometheus(t *testing.T, metrics func() string) string {
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, metrics()) }))
	t.Cleanup(exporter.Close)
	operator := harness.NewUser(t)
	operator.Write("config.yaml", fmt.Sprintf("global: {scrape_interval: 1s}\nscrape_configs: [{job_name: gpus, static_configs: [{targets: [%q]}]}]\n", exporter.Listener.Addr()))
	address := "127.0.0.1:" + harness.UnusedPort(t)
	operator.Start("prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address="+address)
	return "http://" + address
}

func TestUsagePortsAndNodesOfARunningJob(t *testing.T) {
	u := newUser(t)
	id := u.submit("--gpus", "1", "--", "sh", "-c", "echo page > index.html; echo loss=0.25; echo ready; exec httpd -f -p 127.0.0.1:8080")
	u.Says("logs "+id, "ready")
	pod := u.ns.Kubectl(t, "get", "pods", "-o", "jsonpath={.items[0].metadata.name}")
	u.settings = []string{`links: {logs: "https://logs.example.org/{{namespace}}/{{pod}}"}`, "prometheus: " + startPrometheus(t, func() string {
		labels := fmt.Sprintf(`{gpu="3",namespace=%q,pod=%q}`, u.ns.Name, pod)
		return "DCGM_FI_DEV_GPU_UTIL" + labels + " 87\nDCGM_FI_DEV_FB_USED" + labels + " 1024\nDCGM_FI_DEV_FB_FREE" + labels + " 3072\n"
	})}
	u.configure(u.ns.Kubeconfig)
	u.Equal(u.Get(id).Links, "[{logs https://logs.example.org/"+u.ns.Name+"/"+pod+"}]")

	client := u.Client(kubernetes.Backend())
	j, err := client.Find(t.Context(), id)
	u.Check(err)
	u.AwaitText(func() string {
		telemetry, err := j.Telemetry(t.Context())
		u.Check(err)
		usage := telemetry[0].Usage
		if len(usage) == 0 || len(usage[len(usage)-1].GPUs) == 0 || usage[len(usage)-1].MemoryBytes == nil || len(telemetry[0].Curves["loss"]) == 0 {
			return fmt.Sprintf("%+v", telemetry)
		}
		gpu := usage[len(usage)-1].GPUs[0]
		return fmt.Sprint(telemetry[0].Curves["loss"][0].Value, " ", gpu.ID, " ", *gpu.Percent, job.Bytes(*gpu.MemoryBytes), job.Bytes(*gpu.MemoryTotalBytes))
	}, "0.25 3 87 1Gi 4Gi")

	web := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return j.Dial(ctx, "", 8080) }}}
	response, err := web.Get("http://job/index.html")
	u.Check(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	u.Equal(fmt.Sprint(string(page), err), "page\n<nil>")

	// With no rights beyond the namespace, the output is thinner.
	holds := func(node job.Node) bool {
		return slices.ContainsFunc(node.Holders, func(h job.Holder) bool { return h.Job == id && h.GPUs == 1 })
	}
	nodes, err := client.Nodes(t.Context())
	if u.Check(err); len(nodes) != 1 || !holds(nodes[0]) || nodes[0].GPUsBusy != nil {
		t.Errorf("the nodes are %+v, want the job's, with no count of busy GPUs", nodes)
	}
	u.configure(cluster.AdminKubeconfig(t))
	admin := u.Client(kubernetes.Backend())
	nodes, err = admin.On("cluster", u.ns.Name).Nodes(t.Context())
	u.Check(err)
	if i := slices.IndexFunc(nodes, holds); i < 0 || nodes[i].GPUs < 1 || *nodes[i].GPUsBusy < 1 || nodes[i].State != "ready" {
		t.Errorf("the nodes are %+v, want the job's with its GPUs", nodes)
	}
}

func TestOpenReachesTensorBoardInAPod(t *testing.T) {
	harness.Slow(t)
	u := newUser(t)
	id := u.submit("--image", cluster.Image("observe"), "--tensorboard=runs", "--", "sh", "-c", untilTold)
	u.Says("logs "+id, "ready")
	open := u.Background("open", id)
	open.AwaitOutput("TensorBoard: http://127.0.0.1:")
	_, address, _ := strings.Cut(open.Stdout.String()+open.Stderr.String(), "TensorBoard: ")
	u.AwaitText(func() string {
		response, err := http.Get(strings.Fields(address)[0] + "data/environment")
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}, `"data_location"`, "runs")
	u.Check(open.Cmd.Process.Signal(os.Interrupt))
	open.Wait()
}
