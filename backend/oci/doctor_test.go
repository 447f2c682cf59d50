package oci

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/oci/standin"
)

// findings returns what doctor finds wrong, one check a line.
func (f fixture) findings() string {
	f.Helper()
	checks, err := f.Doctor(f.Context())
	must(f.T, err)
	var lines []string
	for _, check := range checks {
		if check.Level != job.CheckOK {
			lines = append(lines, check.Name+": "+check.Message+": "+check.Fix)
		}
	}
	return strings.Join(lines, "\n")
}

func TestDoctorWantsThePoliciesOfTheManual(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/backends/oci.md")
	must(t, err)
	statements := regexp.MustCompile(`(?m)^allow .*`).FindAllString(string(manual), -1)
	f := newFixture(t, "logGroup: "+standin.LogGroup, "subnet: "+standin.Subnet)
	f.cloud.SetPolicy(statements...)
	if found := f.findings(); found != "" {
		t.Errorf("with the manual's policies: %s", found)
	}
	for _, lacking := range []string{"read repos", "manage objects", "use buckets", "use virtual-network-family"} {
		f.cloud.SetPolicy(slices.DeleteFunc(slices.Clone(statements), func(s string) bool { return strings.Contains(s, "RUNS to "+lacking) })...)
		wantIn(t, f.findings(), "policies: ", "allow dynamic-group RUNS to "+lacking)
	}
	f.cloud.SetPolicy("Allow group Administrators to manage all-resources in tenancy", "Allow dynamic-group 'a'/'b c' to read object-family in tenancy")
	wantIn(t, f.findings(), "manage objects", "use log-content")
}

func TestDoctorTriesTheUsersRights(t *testing.T) {
	t.Parallel()
	for operation, want := range map[string]string{
		"GetSubnet": "use virtual-network-family", "GetLogGroup": "manage log-groups", "SearchLogs": "use logging-family",
		"ListJobs": "manage data-science-family", "DeleteObjectVersion": "OBJECT_VERSION_DELETE", "nothing": "lifecycle rule",
	} {
		cloud := standin.Start(t, standin.Options{Versioning: true})
		cloud.Deny(operation)
		f := fixture{t, openTarget(t, cloud.Target("logGroup: "+standin.LogGroup, "subnet: "+standin.Subnet)), cloud}
		wantIn(t, f.findings(), want)
	}
}

func TestOldVersionsOfSecretsAreErased(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"nothing", "DeleteObjectVersion"} {
		cloud := standin.Start(t, standin.Options{Versioning: true})
		cloud.Deny(denied)
		f := fixture{t, openTarget(t, cloud.Target()), cloud}
		req := request(job.Spec{ID: "a"})
		req.Secrets = map[string]string{"TOKEN": "hunter2"}
		_, err := f.trySubmit(req)
		must(t, err)
		must(t, f.bucket.Put(t.Context(), "secrets/ab/job.json", strings.NewReader("another job's")))
		must(t, f.Cancel(t.Context(), "a", ""))
		warned := strings.Contains(strings.Join(f.get("a").Warnings, ""), "keeps old versions")
		if kept := cloud.AnyVersionHolds("hunter2"); kept != warned || kept != (denied != "nothing") {
			t.Errorf("with %s denied: kept is %t, and warned %t", denied, kept, warned)
		}
		_, err = storage.ReadFile(t.Context(), f.bucket, "secrets/ab/job.json")
		must(t, err)
	}
}

func FuzzParseGrant(f *testing.F) {
	f.Add("Allow any-user to {OBJECT_READ} in tenancy where request.principal.type='datasciencejobrun'")
	f.Add("allow dynamic-group a, b to manage objects in compartment c")
	f.Fuzz(func(t *testing.T, statement string) {
		g := parseGrant(statement)
		if g.mayMeet(need{"manage", "objects", "object-family", ""}) && !strings.Contains(strings.ToLower(statement), "allow") {
			t.Errorf("%q grants %+v", statement, g)
		}
	})
}
