//go:build e2e

package projects

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

// newClassifier gives the project its ignored data/: points, labelled by whether they lie in a circle.
func newClassifier(t *testing.T) *user {
	t.Parallel()
	u := locally(t, "classifier").user
	var rows strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		x := 2*random.Float64() - 1
		y := 2*random.Float64() - 1
		label := 0
		if x*x+y*y < 0.6 {
			label = 1
		}
		fmt.Fprintf(&rows, "%g,%g,%d\n", x, y, label)
	}
	u.Write("data/points.csv", rows.String())
	return u
}

const buildsCache = "Building data/cache/points.pt"

func TestLightningResumesAfterAFailureLocally(t *testing.T) {
	u := newClassifier(t)
	// The callback that fails the first attempt lies outside the project.
	outside := t.TempDir()
	u.Shell(`cp "$@"`, u.tool("crash.py"), outside)
	wantUnchanged := u.watchFolder()
	r := u.start("--retries", "1", "-e", "PYTHONPATH="+outside, "--",
		"python", "train.py", "+callbacks.crash._target_=crash.Crash", "+callbacks.crash.epoch=3")
	r.process.Exits(0)
	r.WantAttempts(r.id, "Error", "succeeded")
	if log := u.Stint("logs", r.id, "--attempt", "2"); !strings.Contains(log, "Restored all states") || strings.Contains(log, buildsCache) {
		t.Errorf("the second attempt did not find the first one's checkpoint and cache:\n%.3000s", log)
	}
	r.remove()

	var epochs [][]float64
	for _, file := range u.pulled(r.id, metricsFiles) {
		epochs = append(epochs, u.validated(file, "epoch"))
	}
	if got := fmt.Sprint(epochs); got != "[[0 1 2] [3 4 5]]" {
		t.Errorf("Hydra's folders hold the epochs %s, want three from each attempt", got)
	}
	if len(u.pulled(r.id, "outputs/*/*/checkpoints/epoch=5-*.ckpt")) != 1 || len(u.pulled(r.id, "data/cache/points.pt")) != 1 {
		t.Error("the last checkpoint or the cache is not among the results")
	}
	wantUnchanged()
}

func TestLightningSweepIsRankedLocally(t *testing.T) {
	u := newClassifier(t)
	wantUnchanged := u.watchFolder()
	// Two run side by side, and the third starts when one of them has left its files.
	rates := []string{"0.002", "0.03", "0.00001"}
	r := u.start("--sweep", "lr="+strings.Join(rates, ","), "--max-parallel", "2", "--", "python", "train.py", "lr={{lr}}")
	r.process.Exits(0)

	var sweep struct {
		Ranking struct {
			Metric, Direction string
			Order             []string
		}
	}
	u.Decode(&sweep, "get", r.id)
	ranking := sweep.Ranking
	sign, known := map[string]float64{"val_loss min": 1, "val_acc max": -1}[ranking.Metric+" "+ranking.Direction]
	if !known {
		t.Fatalf("the ranking is %+v, want one by a validation figure", ranking)
	}

	var trials []string
	// costs holds each trial's best figure by CSVLogger, signed so that the lowest is the best.
	costs := map[string]float64{}
	for n, rate := range rates {
		id := job.TrialID(r.id, n)
		dir := fmt.Sprint(r.id, "/trial-", n)
		if log := u.Stint("logs", id); !strings.Contains(log, buildsCache) || strings.Contains(log, "Restoring states") {
			t.Errorf("trial %d found another's cache or checkpoint:\n%.3000s", n, log)
		}
		files := u.pulled(dir, metricsFiles)
		if len(files) != 1 || len(u.pulled(dir, "data/cache/points.pt")) != 1 {
			t.Fatalf("trial %d lacks its cache, or has the metrics %q", n, files)
		}
		overrides, err := os.ReadFile(filepath.Join(files[0], "../../../.hydra/overrides.yaml"))
		u.Check(err)
		if string(overrides) != "- lr="+rate+"\n" {
			t.Errorf("trial %d has the folder of a run with %q", n, overrides)
		}
		values := u.validated(files[0], ranking.Metric)
		trials = append(trials, id)
		costs[id] = min(sign*slices.Min(values), sign*slices.Max(values))
	}
	slices.SortFunc(trials, func(a, b string) int { return cmp.Compare(costs[a], costs[b]) })
	if !slices.Equal(ranking.Order, trials) {
		t.Errorf("the ranking is %+v, and CSVLogger's figures give %q: %v", ranking, trials, costs)
	}
	r.remove()
	wantUnchanged()
}

// metricsFiles matches what CSVLogger writes in Hydra's outputs/DATE/TIME.
const metricsFiles = "outputs/*/*/lightning_logs/version_0/metrics.csv"

// validated returns a column of CSVLogger's file, from the rows that a validation wrote.
func (u *user) validated(name, column string) (values []float64) {
	u.Helper()
	file, err := os.Open(name)
	u.Check(err)
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	u.Check(err)
	for _, row := range rows[1:] {
		if row[slices.Index(rows[0], "val_loss")] != "" {
			value, err := strconv.ParseFloat(row[slices.Index(rows[0], column)], 64)
			u.Check(err)
			values = append(values, value)
		}
	}
	return values
}
