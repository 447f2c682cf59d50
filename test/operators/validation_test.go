//go:build e2e

package operators_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

func TestRenderedObjectsPassStrictValidation(t *testing.T) {
	t.Parallel()
	const common = "--no-workdir --image train:1 --gpus 2 --memory 8Gi -e A=b "
	for kind, flags := range map[string]string{
		"pytorchjob": common + "--framework pytorch --nodes 2:4 --set kubernetes.ttl=1h --hold -- train.py",
		"tfjob":      common + "--framework tensorflow --role main=1 --role worker=2 --role ps=1 --role evaluator=1 -- train.py",
		"mpijob":     common + "--framework horovod --role launcher=1 --nodes 2:4 -- train.py",
		"volcano":    common + "--nodes 3 --role reader=2 --queue research --set kubernetes.volcano.minAvailable=3 --set kubernetes.volcano.plugins.svc=[] -- train.py",
		"etjob":      common + "--framework deepspeed --nodes 3 -- train.py",
		"spark":      common + "--nodes 2 --set kubernetes.spark.mainClass=org.example.Main -- app.jar",
		"hyperpod":   "-f job.yaml",
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.needCRDs(kind)
			u.Write("job.yaml", fullHyperPodJob)
			objects := u.Stint(words("run --dry-run --kind " + kind + " " + flags)...)
			if _, err := u.ns.Try(objects, "create", "--dry-run=server", "--validate=strict", "-f", "-"); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestPublishedManifestsAreAcceptedOrRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob(filepath.Join(corpus(t), "kubernetes", "*.yaml"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no manifests in the corpus: %v", err)
	}
	refused := map[string]string{
		"hyperpodpytorchjob-fsdp.yaml":   "$NUM_NODES",
		"pytorchjob-fsdp-llama.yaml":     "replicas needs a number and has the variable $NUM_NODES",
		"mpijob-v1-horovod-elastic.yaml": "serves MPIJob as kubeflow.org/v2beta1",
		"kueue-job-sample.yaml":          `"user-queue"`,
	}
	fill := strings.NewReplacer("$NUM_NODES", "4", "$GPU_PER_NODE", "8", "$EFA_PER_NODE", "32", "${IMAGE_URI}", "llama:1")
	u := newUser(t)
	for _, kind := range words("volcano spark hyperpod") {
		u.needCRDs(kind)
	}
	for _, file := range files {
		cause, isRefused := refused[filepath.Base(file)]
		if !isRefused {
			u.Try("run", "--dry-run", "-f", file).Exits(0).Prints("kind:")
			continue
		}
		u.Try("run", "--dry-run", "-f", file).Exits(job.ExitStint).Prints(cause)
		if text, _ := os.ReadFile(file); strings.Contains(cause, "$") {
			u.Write("filled.yaml", fill.Replace(string(text)))
			u.Try("run", "--dry-run", "-f", "filled.yaml").Exits(0).Prints("replicas: 4")
		}
	}
}

func TestServerRefusesAMisspeltField(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Write("job.yaml", strings.Replace(u.manifest("pytorchjob", "name: typo", "true"), "elasticPolicy", "elastikPolicy", 1))
	u.Try("run", "--dry-run", "-f", "job.yaml").Exits(job.ExitStint).Prints(`unknown field "spec.elastikPolicy"`)
}

// TestMigrationGuideUsesRealFlags tries each stint form in the guide's tables.
func TestMigrationGuideUsesRealFlags(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	guide, err := os.ReadFile(filepath.Join(testbin.Root(t), "docs", "migrating.md"))
	if err != nil {
		t.Fatal(err)
	}
	u := newUser(t)
	for _, kind := range words("volcano etjob spark hyperpod") {
		u.needCRDs(kind)
	}
	u.ns.Claim(t, "data")
	u.ns.Queue(t, "team", 8)
	u.ns.Kubectl(t, "create", "serviceaccount", "spark")
	u.ns.Kubectl(t, "create", "serviceaccount", "trainer")
	u.configure("gpuTypes: {team: {}}")
	u.Write("app.py", "")
	u.OnPath(testbin.Dir(t))
	span := regexp.MustCompile("`([^`]+)`")
	base := ""
	for line := range strings.Lines(string(guide)) {
		if strings.HasPrefix(line, "#") {
			base = strings.Trim(span.FindString(line), "`")
		}
		cells := strings.Split(line, " | ")
		if len(cells) != 2 {
			continue
		}
		for _, match := range span.FindAllStringSubmatch(cells[1], -1) {
			form := match[1]
			switch {
			case strings.HasPrefix(form, "stint "):
				flags, _, _ := strings.Cut(form, " -- ")
				form = flags + " --help"
			case strings.Contains(form, "workloadPriorityClass"):
				form = "stint run --dry-run --image app:1 --queue team " + base + " " + strings.Replace(form, "NAME", u.ns.PriorityClass(t, 1), 1) + " -- app.py"
			case strings.Contains(form, "priorityClass"):
				form = "stint run --dry-run --image app:1 " + strings.Replace(form, "high", "system-cluster-critical", 1) + " -- app.py"
			case strings.HasPrefix(form, "-") && strings.ContainsAny(form, " ="):
				form = "stint run --dry-run --image app:1 -e MLFLOW_TRACKING_URI=http://mlflow.invalid " + base + " " + strings.ReplaceAll(form, "NAME", "team") + " -- app.py"
			default:
				continue
			}
			if got := u.Exec("sh", "-c", form); got.Code != 0 {
				t.Errorf("%s: exit %d: %s", form, got.Code, got.Stderr)
			}
		}
	}
}
