//go:build e2e

package kubernetes

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// throughProxy sends the user's requests through a handler, which is given the way to the API server.
func (u *user) throughProxy(handle func(w http.ResponseWriter, r *http.Request, server http.Handler)) {
	config, err := clientcmd.BuildConfigFromFlags("", u.ns.Kubeconfig)
	u.Check(err)
	config.NextProtos = []string{"http/1.1"} // which exec upgrades from
	transport, err := rest.TransportFor(config)
	u.Check(err)
	address, err := url.Parse(config.Host)
	u.Check(err)
	server := httputil.NewSingleHostReverseProxy(address)
	server.Transport = transport
	server.FlushInterval = -1
	server.ErrorLog = log.New(io.Discard, "", 0)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Accept-Encoding")
		handle(w, r, server)
	}))
	u.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})

	kubeconfig := filepath.Join(u.StintHome, "kubeconfig")
	u.Check(os.WriteFile(kubeconfig, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
"clusters": [{"name": "c", "cluster": {"server": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": %q}}]}`, proxy.URL, u.ns.Name), 0o600))
	u.configure(kubeconfig)
}

// cutter breaks the connection, wherever in a line that falls, once it has carried some bytes.
type cutter struct {
	http.ResponseWriter
	room int
	cuts *atomic.Int32
}

func (c *cutter) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *cutter) Write(p []byte) (int, error) {
	c.room -= len(p)
	if c.room >= 0 {
		return c.ResponseWriter.Write(p)
	}
	_, _ = c.ResponseWriter.Write(p[:len(p)+c.room])
	_ = http.NewResponseController(c.ResponseWriter).Flush()
	c.cuts.Add(1)
	panic(http.ErrAbortHandler)
}

func TestFollowingSurvivesCutStreamsAndExpiredWatches(t *testing.T) {
	u := newUser(t)
	var logs, logCuts, watches, watchCuts atomic.Int32
	u.throughProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch query := r.URL.Query(); {
		case strings.HasSuffix(r.URL.Path, "/log") && logs.Add(1) <= 8:
			w = &cutter{w, 30_011 * int(logs.Load()), &logCuts}
		case query.Has("watch") && watches.Add(1)%3 == 0:
			fmt.Fprintln(w, `{"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"}}`)
			return
		case query.Has("watch"):
			w = &cutter{w, 9_001, &watchCuts}
		}
		server.ServeHTTP(w, r)
	})
	id := u.submit("--hold", "--", "sh", "-c", "seq 10000; sleep 2; seq 10001 20000; printf end")
	follow := u.Background("logs", "-f", id)
	u.Stint("release", id)

	var want strings.Builder
	for i := range 20000 {
		fmt.Fprintln(&want, i+1)
	}
	if got := follow.Exits(0).Stdout; got != want.String()+"end" {
		t.Errorf("the log has %d bytes, want %d, and ends in %q; stderr: %s", len(got), want.Len()+3, got[max(len(got)-40, 0):], &follow.Stderr)
	}
	if logCuts.Load() < 3 || watches.Load() < 3 {
		t.Errorf("only %d logs were cut and %d watches made", logCuts.Load(), watches.Load())
	}
}

func TestThrottlingAndLostRepliesMakeOneJob(t *testing.T) {
	u := newUser(t)
	var throttled atomic.Int32
	lost := map[string]*atomic.Bool{"jobs": {}, "secrets": {}, "configmaps": {}}
	u.throughProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		collection := filepath.Base(r.URL.Path)
		switch creates := r.Method == http.MethodPost && !r.URL.Query().Has("dryRun"); {
		case creates && collection == "jobs" && throttled.Add(1) <= 6:
			http.Error(w, "slow down", http.StatusTooManyRequests)
		case creates && lost[collection] != nil && !lost[collection].Swap(true):
			server.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			server.ServeHTTP(w, r)
		}
	})
	u.Equal(u.Stint("run", "--", "echo", "once"), "once\n")
	u.Equal(len(strings.Fields(u.ns.Kubectl(t, "get", "jobs", "-o", "name"))), 1)
	u.Equal(fmt.Sprint(throttled.Load(), lost["jobs"].Load()), "8 true")
}

func TestASubmitThatFailsOrDiesLeavesNothingForGood(t *testing.T) {
	u := newUser(t)
	var refuse atomic.Bool
	patching := make(chan struct{}, 100)
	u.throughProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch {
		case refuse.Load() && r.Method == http.MethodPost && !r.URL.Query().Has("dryRun") && strings.HasSuffix(r.URL.Path, "/jobs"):
			http.Error(w, `{"kind": "Status", "message": "the policy forbids jobs on Fridays"}`, http.StatusForbidden)
		case r.Method == http.MethodPatch:
			_, _ = io.Copy(io.Discard, r.Body)
			patching <- struct{}{}
			<-r.Context().Done()
		default:
			server.ServeHTTP(w, r)
		}
	})
	made := func() string {
		return u.ns.Kubectl(t, "get", "jobs,configmaps,secrets,services", "-l", "stintml.github.io/submission", "-o", "name")
	}
	refuse.Store(true)
	u.Contains(u.Fails(job.ExitStint, "run", "--nodes", "2", "--", "true"), "the policy forbids jobs on Fridays")
	u.Equal(made(), "")

	// This one dies after it has made the Job, and before that owns the rest.
	refuse.Store(false)
	dying := u.Background("run", "--id", "half", "--hold", "--nodes", "2", "--", "true")
	<-patching
	u.Check(dying.Cmd.Process.Kill())
	dying.Exits(-1)
	u.Contains(made(), "job.batch/half", "service/")
	u.configure(u.ns.Kubeconfig)
	u.Stint("prune", "--older-than", "1d")
	u.ns.Kubectl(t, "delete", "job", "half")
	u.ns.AwaitCount(t, 0, "jobs,configmaps,secrets,services", "-l", "stintml.github.io/submission")
}

func TestAForbiddenNamespaceIsToldInTheServersWords(t *testing.T) {
	u := newUser(t)
	u.Contains(u.Fails(1, "ls", "-n", "default"), `cannot list resource "jobs"`, `in the namespace "default"`)
	u.Contains(u.Fails(1, "ls", "-A"), "at the cluster scope")
	u.Contains(u.Fails(job.ExitStint, "run", "-n", "default", "--", "true"), "cannot create resource")
	u.Contains(u.Try("doctor", "--on", "cluster", "-n", "default").Exits(1).Stdout, "create jobs", "deploy/role.yaml")
}

func TestKueueIsSpokenToInV1beta1WhereThatIsAllItServes(t *testing.T) {
	harness.Slow(t)
	u := newUser(t, "queue: team")
	u.ns.Queue(t, "team", 1)
	u.throughProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch {
		case strings.Contains(r.URL.Path, "kueue.x-k8s.io/v1beta2"):
			t.Errorf("asked for %s", r.URL.Path)
		case r.URL.Path == "/apis":
			discovery := httptest.NewRecorder()
			server.ServeHTTP(discovery, r)
			fmt.Fprint(w, strings.ReplaceAll(discovery.Body.String(), `"v1beta2"`, `"v0"`))
		default:
			server.ServeHTTP(w, r)
		}
	})
	first := u.submit("--gpus", "1", "--", "sh", "-c", untilTold)
	u.Says("logs "+first, "ready")
	second := u.submit("--gpus", "1", "--", "true")
	u.Says("why -o json "+second, "jobs in queue team hold 1 GPU", `"position": 1`)
	u.Says("queues -o json", `"waiting": 1`)
	u.Stint("priority", second, "--", "-3")
	u.tell(first)
	u.Stint("wait", first, second)
}
