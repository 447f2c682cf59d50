//go:build e2e && linux

package aws_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/stintml/stint/test/aws/standin"
	"github.com/stintml/stint/test/harness"
)

func (a *account) python(stdin []byte, args ...string) {
	a.Helper()
	cmd := a.Command(harness.Conda("boto3")+"/bin/python", append([]string{"-B"}, args...)...)
	cmd.Dir = "" // the scripts are in this package's testdata
	cmd.Stdin = bytes.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		a.Errorf("%s: %v\n%s", args[0], err, out)
	}
}

// validateRequests holds all that the driver has sent, with the payloads inside, to botocore's models.
func (a *account) validateRequests() {
	a.Helper()
	requests, err := json.Marshal(slices.DeleteFunc(a.Requests(""), func(r standin.Request) bool { return r.Body == nil }))
	a.Check(err)
	a.python(requests, "testdata/models.py")
}

func TestBoto3AgreesWithTheStandIn(t *testing.T) {
	a := newAccount(t)
	a.SetQueue(standin.Queue{Name: "shares", Kind: standin.FairShare, Instances: 1, Paused: true})
	a.python(nil, "testdata/use_with_boto3.py", a.URL, a.storage.URI(""), shellImage, standin.Role)

	// To stint, those are other people's jobs.
	table := a.Stint("ls", "--queue", "shares")
	a.Contains(table, "waiting-0", "waiting-3", "cancelled", "queued")
	log := a.Stint("logs", "by-boto3")
	a.Contains(log, "[algo-1] algo-1 read rows", "[algo-2] algo-2 read rows")
	a.Stint("pull", "by-boto3", "--to", "pulled")
	a.Contains(a.Must("tar", "-tzf", "pulled/model.tar.gz"), "algo-1", "algo-2")
	a.Stint("cancel", "--reason", "not needed", a.backendID("shares", "waiting-0"))
	a.Fails(130, "wait", a.backendID("shares", "waiting-0"))
	complaint := a.Fails(1, "rm", "--force", "by-boto3")
	a.Contains(complaint, "cannot delete")
}
