package oci

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/oci/standin"
)

const image = "iad.ocir.io/space/train:1"

func TestMachines(t *testing.T) {
	for _, c := range []struct {
		resources job.Resources
		options   job.OCI
		want      machine
	}{
		{want: machine{defaultShape, 1, 16, 50}},
		{resources: job.Resources{CPUs: 1.5, Disk: 100 * job.GiB}, want: machine{defaultShape, 2, 32, 100}},
		{resources: job.Resources{Memory: 200 * job.GiB, Disk: job.GiB}, want: machine{defaultShape, 4, 200, 50}},
		{resources: job.Resources{GPUs: 1, CPUs: 16, Memory: 16 * job.GiB}, want: machine{shape: "VM.GPU.A10.2", disk: 50}},
		{resources: job.Resources{CPUs: 114}, want: machine{defaultShape, 114, 1760, 50}},
		{resources: job.Resources{GPUs: 8, GPUType: "a100-80gb"}, want: machine{shape: "BM.GPU.A100-v2.8", disk: 50}},
		{resources: job.Resources{GPUs: 3}, want: machine{shape: "BM.GPU.A10.4", disk: 50}},
		{resources: job.Resources{GPUs: 2, GPUType: "V100"}, want: machine{shape: "VM.GPU3.2", disk: 50}},
		{resources: job.Resources{GPUs: 1}, options: job.OCI{Shape: "VM.GPU2.1"}, want: machine{shape: "VM.GPU2.1", disk: 50}},
		{resources: job.Resources{GPUs: 1}, options: job.OCI{Shape: defaultShape, OCPUs: 2}, want: machine{shape: "VM.GPU.A10.1", disk: 50}},
		{resources: job.Resources{CPUs: 8}, options: job.OCI{Shape: "VM.Standard.A1.Flex", OCPUs: 2, MemoryGB: 12}, want: machine{"VM.Standard.A1.Flex", 8, 12, 50}},
	} {
		if got, err := chooseMachine(c.resources, c.options); err != nil || got != c.want {
			t.Errorf("%+v %+v: got %+v, %v", c.resources, c.options, got, err)
		}
	}
}

func TestRefusalsComeBeforeAnyRequest(t *testing.T) {
	f := newFixture(t)
	var buckets []job.Input
	tags := map[string]string{}
	for i := range 9 {
		buckets = append(buckets, job.Input{Source: fmt.Sprintf("oci://b%d@n/x%[1]d", i)})
		tags[fmt.Sprint("t", i)] = ""
	}
	for want, spec := range map[string]job.Spec{
		"from 50 to 10240 GB":                            {Resources: job.Resources{Disk: 11 * job.TiB}},
		"has up to 114 and 1760":                         {Resources: job.Resources{CPUs: 128}},
		"needs --cpus 4 or more":                         {Resources: job.Resources{CPUs: 2, Memory: 200 * job.GiB}},
		"has a fixed size":                               {Resources: job.Resources{InstanceType: "VM.Standard2.4", CPUs: 2}},
		"shape VM.GPU2.1 has 1":                          {Resources: job.Resources{InstanceType: "VM.GPU2.1", GPUs: 2}},
		"the largest such machine is BM.GPU.A10.4":       {Resources: job.Resources{GPUs: 8}},
		"1024 GiB of memory, and the shape is VM.GPU2.1": {Resources: job.Resources{InstanceType: "VM.GPU2.1", Memory: job.TiB}},
		"--set oci.imageEntrypoint=true":                 {Image: image, Command: job.Args("--epochs", "10")},
		"instance type of SageMaker":                     {Resources: job.Resources{InstanceType: "ml.g5.xlarge"}},
		"its own registry":                               {Image: "pytorch/pytorch"},
		"exclude each other":                             {Image: image, OCI: &job.OCI{Conda: "pytorch21"}},
		"after 30 days":                                  {Timeout: job.Duration(31 * 24 * time.Hour)},
		"needs 10 storage mounts":                        {Inputs: buckets},
		"stint uses two":                                 {OCI: &job.OCI{FreeformTags: tags}},
		"no space or period":                             {OCI: &job.OCI{FreeformTags: map[string]string{"a.b": ""}}},
		`project is "<project>"`:                         {OCI: &job.OCI{Project: "<project>"}},
		"write oci://BUCKET":                             {Output: "results"},
		`is "oci://b@n/../x"`:                            {Inputs: []job.Input{{Source: "oci://b@n/../x"}}},
		"oci fs export list":                             {OCI: &job.OCI{Mounts: []job.OCIMount{{Source: "10.0.0.1:/x", Dest: "x"}}}},
		"does not start with stint":                      {OCI: &job.OCI{Mounts: []job.OCIMount{{Source: "oci://b@n", Dest: "/mnt/stint"}}}},
		`dest ""`:                                        {OCI: &job.OCI{Mounts: []job.OCIMount{{Source: "oci://b@n"}}}},
		"null undoes a default): image, oci.shape":       {Image: image, OCI: &job.OCI{Job: "ocid1.datasciencejob.oc1..x", Shape: "VM.GPU2.1"}},
	} {
		_, err := f.trySubmit(request(spec))
		wantError(t, err, job.ErrInvalid, want)
	}
	if n := f.cloud.Calls(""); n != 0 {
		t.Errorf("%d requests were made", n)
	}
}

func TestNotices(t *testing.T) {
	f := newFixture(t)
	for want, spec := range map[string]job.Spec{
		`VM.GPU.A01.1 (did you mean "VM.GPU.A10.1"?)`: {Resources: job.Resources{InstanceType: "VM.GPU.A01.1"}},
		"30 days in all": {Timeout: job.Duration(20 * 24 * time.Hour), Retries: 2},
	} {
		var notices string
		f.target.Notify = func(text string) { notices += text + "\n" }
		f.preview(request(spec))
		wantIn(t, notices, want)
	}
}

func TestMissingSettingsAreListedTogether(t *testing.T) {
	_, err := openTarget(t, "{backend: oci}").Render(t.Context(), request(job.Spec{}))
	wantError(t, err, job.ErrInvalid, "compartment, project, storage")
}

func TestTheDryRunIsWhatIsSent(t *testing.T) {
	f := newFixture(t, "logGroup: "+standin.LogGroup, "subnet: "+standin.Subnet)
	for _, spec := range []job.Spec{
		{Conda: "oci://packs@space/env/v1", Timeout: job.Duration(time.Hour), OCI: &job.OCI{DefinedTags: map[string]map[string]string{"a": {"b": "c"}}}},
		{Image: image, Nodes: job.Nodes{Min: 3, Max: 3}, OCI: &job.OCI{ImageDigest: "sha256:1", Mounts: []job.OCIMount{
			{Source: "ocid1.mounttarget.oc1..a:ocid1.export.oc1..b", Dest: "/opc/files"}, {Source: "oci://data@space/set", Dest: "set"},
		}}},
		{Roles: []job.Role{{Name: "main"}, {Name: "worker", Count: 2, Resources: &job.Resources{GPUs: 1}}}},
	} {
		req := request(spec)
		req.Secrets = map[string]string{"TOKEN": "hunter2"}
		before := f.cloud.Calls("")
		text := f.preview(req)
		if f.cloud.Calls("") != before {
			t.Error("the dry run made a request")
		}
		status, err := f.trySubmit(req)
		must(t, err)
		if strings.Contains(text+f.cloud.Visible(), "hunter2") {
			t.Error("the secret is shown")
		}
		var operations []struct{ Body map[string]any }
		var run, definition map[string]any
		must(t, json.Unmarshal([]byte(text), &operations))
		must(t, json.Unmarshal(f.cloud.Describe(status.BackendID), &run))
		must(t, json.Unmarshal(f.cloud.Describe(run["jobId"].(string)), &definition))
		delete(operations[len(operations)-1].Body, "jobId")
		for i, stored := range map[int]map[string]any{0: definition, len(operations) - 1: run} {
			for key, shown := range operations[i].Body {
				if diff := cmp.Diff(shown, stored[key]); diff != "" {
					t.Errorf("%s:\n%s", key, diff)
				}
			}
		}
	}
	wantIn(t, f.cloud.Visible(), `"CONDA_ENV_OBJECT_NAME":"env/v1"`, `"maximumRuntimeInMinutes":131`, `"name":"nodes","replicas":3`,
		`"name":"worker","replicas":2`, `"CUSTOM_NETWORK"`, `"destinationDirectoryName":"files","destinationPath":"/opc"`)
}

func TestInputsAndOutputsShareAMountForEachBucket(t *testing.T) {
	f := newFixture(t)
	text := f.preview(request(job.Spec{
		Inputs:    []job.Input{{Source: "oci://data@space/sets/a/x.csv"}, {Source: "oci://data@space/sets/b/"}, {Source: "oci://jobs@space/stint/more"}},
		Output:    "oci://data@space/sets/out",
		Resources: job.Resources{InstanceType: "VM.GPU.A10.2"},
	}))
	wantIn(t, text, `"prefix":"sets"`, `"links":{"b":"/mnt/stint-data-1/b","more":"/mnt/stint/more","x.csv":"/mnt/stint-data-1/a/x.csv"}`,
		`"output":"/mnt/stint-data-1/out"`, `"gpus":2`)
	if n := strings.Count(text, "OBJECT_STORAGE"); n != 2 {
		t.Errorf("%d mounts", n)
	}
}

func FuzzMounts(f *testing.F) {
	f.Add("oci://b@n/a/b", "oci://b@n/c", "/x/y")
	f.Fuzz(func(t *testing.T, first, second, dest string) {
		var ms mounts
		_ = ms.add(job.OCIMount{Source: first, Dest: dest}, "")
		if place, err := ocistore.ParseLocation("", second); err == nil {
			if ms.cover(place); !ms.hold(ms.pathOf(place)) {
				t.Errorf("%s is at %q, on none of %v", second, ms.pathOf(place), ms)
			}
		}
	})
}
