package compat_test

import (
	"go/scanner"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

// TestTheClientAndValidationNameNoBackend looks at identifiers and strings, and leaves comments alone.
func TestTheClientAndValidationNameNoBackend(t *testing.T) {
	name := regexp.MustCompile(`(?i:kubernetes|slurm|sagemaker|ocid1|\b(aws|oci)\b)|AWS|OCI|^"local"$`)
	// These declare the documented sections of a spec, which are data.
	data := []string{"job/spec.go", "job/aws.go", "job/kubernetes.go", "job/oci.go", "job/operators.go", "job/slurm.go"}
	t.Chdir(testbin.Root(t))
	client, _ := filepath.Glob("*.go")
	spec, _ := filepath.Glob("job/*.go")
	if len(client) == 0 || len(spec) == 0 {
		t.Fatal("found no source")
	}
	for _, file := range slices.Concat(client, spec) {
		if strings.HasSuffix(file, "_test.go") || slices.Contains(data, file) {
			continue
		}
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		files := token.NewFileSet()
		var s scanner.Scanner
		s.Init(files.AddFile(file, -1, len(text)), text, nil, 0)
		for at, kind, word := s.Scan(); kind != token.EOF; at, kind, word = s.Scan() {
			if name.MatchString(word) {
				t.Errorf("%s: %s names a backend: ask driver.Backend or driver.Capabilities", files.Position(at), word)
			}
		}
	}
}

func backendNamed(t *testing.T, name string) driver.Backend {
	for _, backend := range all.Backends() {
		if backend.Name == name {
			return backend
		}
	}
	t.Fatalf("no backend %s", name)
	return driver.Backend{}
}

func TestBackendsSayWhatTheirSectionsSupply(t *testing.T) {
	for _, c := range []struct {
		backend string
		spec    job.Spec
		want    driver.Supplied
	}{
		{"oci", job.Spec{OCI: &job.OCI{Shape: "x"}}, driver.Supplied{}},
		{"oci", job.Spec{OCI: &job.OCI{Job: "x"}}, driver.Supplied{Command: true, Code: true}},
		{"oci", job.Spec{OCI: &job.OCI{Job: "x"}, Workdir: "."}, driver.Supplied{Command: true}},
		{"kubernetes", job.Spec{Kubernetes: &job.Kubernetes{Kind: "job"}}, driver.Supplied{}},
		{"kubernetes", job.Spec{Kubernetes: &job.Kubernetes{Kind: "spark"}}, driver.Supplied{Command: true}},
		{"kubernetes", job.Spec{Native: &job.Native{Format: job.NativeKubernetes}}, driver.Supplied{ID: true}},
	} {
		if got := backendNamed(t, c.backend).Supplies(&c.spec); got != c.want {
			t.Errorf("%s supplies %+v for %+v, want %+v", c.backend, got, c.spec, c.want)
		}
	}
}

func TestAProbeIsGivenNoneOfTheJobsOutputs(t *testing.T) {
	spec := job.Spec{
		AWS: &job.AWS{Checkpoints: "s3://a", ModelOutput: "s3://b"},
		OCI: &job.OCI{OutputURI: "oci://a@b", OutputDir: "out"},
	}
	backendNamed(t, "aws-batch").ClearOutputs(&spec)
	backendNamed(t, "oci").ClearOutputs(&spec)
	if left := spec.AWS.Checkpoints + spec.AWS.ModelOutput + spec.OCI.OutputURI + spec.OCI.OutputDir; left != "" {
		t.Errorf("the probe would write to %s", left)
	}
}
