package notify

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

func failed() *job.Status {
	start := time.Unix(0, 0)
	return &job.Status{
		ID: "abc", Name: "<!channel> $(touch x) & co", Target: "cluster", State: job.Failed, Reason: job.ReasonError,
		Message: "the command exited with code 3", ExitCode: new(3), Attempt: 2, StartedAt: &start, FinishedAt: new(start.Add(90 * time.Minute)),
	}
}

func TestWebhookGetsTextAfterThrottling(t *testing.T) {
	var texts []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message struct{ Text string }
		if r.Header.Get("Content-Type") != "application/json" || json.NewDecoder(r.Body).Decode(&message) != nil {
			http.Error(w, "invalid_payload", http.StatusBadRequest)
			return
		}
		texts = append(texts, message.Text)
		if len(texts) == 1 {
			http.Error(w, "rate_limited", http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	if err := Send(t.Context(), &job.Notify{}, webhook(server.URL), nil, failed()); err != nil {
		t.Fatal(err)
	}
	want := "Job &lt;!channel&gt; $(touch x) &amp; co (abc) on cluster failed after 1h30m and 2 attempts: the command exited with code 3"
	if len(texts) != 2 || texts[1] != want {
		t.Errorf("got %q", texts)
	}
}

func TestErrorsHideTheWebhook(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/cut") {
			panic(http.ErrAbortHandler)
		}
		http.Error(w, "no_service at "+r.URL.Path, http.StatusNotFound)
	}))
	defer server.Close()
	for url, want := range map[string]string{server.URL + "/s3cret": "no_service", server.URL + "/cut/s3cret": "EOF", "s3cret": "not an http"} {
		err := Send(t.Context(), &job.Notify{Command: "exit 4"}, webhook(url), nil, failed())
		if err == nil || strings.Contains(err.Error(), "s3cret") || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "exit status 4") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestCommandGetsTheJob(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	command := `{ echo "$STINT_JOB_NAME|$STINT_STATE|$STINT_EXIT_CODE"; cat; } > "$OUT"`
	if err := Send(t.Context(), &job.Notify{Command: command}, plan.Private{}, []string{"OUT=" + out, "PATH=" + os.Getenv("PATH")}, failed()); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(out)
	line, input, _ := strings.Cut(string(data), "\n")
	var status job.Status
	if err := json.Unmarshal([]byte(input), &status); err != nil || status.ID != "abc" || line != failed().Name+"|failed|3" {
		t.Errorf("got %q: %v", data, err)
	}
}

func webhook(url string) plan.Private {
	return plan.Private{Secrets: map[string]string{plan.WebhookSecret: url}}
}

func TestOneOfTheTrialsThatEndTogetherClaimsTheSweep(t *testing.T) {
	store := storage.NewDir(t.TempDir())
	trials := []job.Status{{State: job.Succeeded}, {State: job.Failed}, {State: job.Succeeded}}
	var claims atomic.Int32
	var ending sync.WaitGroup
	for i := range trials {
		ending.Go(func() {
			sweep := &job.Status{ID: "abc"}
			claimed, err := ClaimSweep(t.Context(), store, job.TrialID("abc", i), sweep, trials)
			if err != nil || sweep.State != job.Failed {
				t.Errorf("trial %d: the sweep is %q: %v", i, sweep.State, err)
			}
			if claimed {
				claims.Add(1)
			}
		})
	}
	ending.Wait()
	if claims.Load() != 1 {
		t.Errorf("%d trials claimed the sweep", claims.Load())
	}
}
