//go:build e2e && linux

package aws_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

func TestConformance(t *testing.T) {
	a := newAccount(t)
	drivertest.Run(t, drivertest.Harness{
		Parallel:  8,
		NewClient: func(t *testing.T) *stint.Client { return newClient(t, a.newHome(t)) },
		Records: func(t *testing.T, id string) string {
			shown := fmt.Sprintf("%s%s", readObject(t, a.storage, "batch/"+id+".json"), readObject(t, a.storage, "jobs/"+id+"/plan.json"))
			for _, request := range a.Requests("SubmitServiceJob") {
				shown += string(request.Body)
			}
			return shown
		},
	})
	a.validateRequests()
}

func TestPyTorchTrainsOnTwoNodes(t *testing.T) {
	a := newAccount(t)
	check(t, os.CopyFS(a.folder, os.DirFS(filepath.Join(testbin.Root(t), "examples/pytorch"))))
	log, _ := a.stint(0, "run", "-f", "job.yaml", "--id", "digits", "--framework", string(job.PyTorch), "--nodes", "2", "--image", pytorchImage)
	wantWords(t, log, "world=2")
	found := regexp.MustCompile(`test_accuracy=([\d.]+)`).FindStringSubmatch(log)
	if found == nil {
		t.Fatalf("no accuracy in:\n%s", log)
	}
	if accuracy, _ := strconv.ParseFloat(found[1], 64); accuracy <= 0.9 {
		t.Errorf("the accuracy is %v, want over 0.9", accuracy)
	}
	model, err := os.ReadFile(filepath.Join(a.folder, "stint-out/digits/model.pt"))
	if check(t, err); !strings.HasPrefix(string(model), "PK") {
		t.Errorf("model.pt starts with %.10q, and is not what torch.save writes", model)
	}
}
