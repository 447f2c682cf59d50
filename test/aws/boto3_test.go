//go:build e2e && linux

package aws_test

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"testing"

	"github.com/stintml/stint/test/aws/standin"
)

func (a *account) python(stdin []byte, args ...string) {
	a.Helper()
	cmd := exec.CommandContext(a.ctx, need(a, "STINT_TESTBED")+"/conda/boto3/bin/python", append([]string{"-B"}, args...)...)
	cmd.Stdin = bytes.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		a.Errorf("%s: %v\n%s", args[0], err, out)
	}
}

// validateRequests holds all that the driver has sent, with the payloads inside, to botocore's models.
func (a *account) validateRequests() {
	a.Helper()
	requests, err := json.Marshal(slices.DeleteFunc(a.Requests(""), func(r standin.Request) bool { return r.Body == nil }))
	check(a, err)
	a.python(requests, "testdata/models.py")
}

func TestBoto3AgreesWithTheStandIn(t *testing.T) {
	a := newAccount(t)
	a.SetQueue(standin.Queue{Name: "shares", Kind: standin.FairShare, Instances: 1, Paused: true})
	a.python(nil, "testdata/use_with_boto3.py", a.URL, a.storage.URI(""), shellImage, standin.Role)

	// To stint, those are other people's jobs.
	table, _ := a.stint(0, "ls", "--queue", "shares")
	wantWords(t, table, "waiting-0", "waiting-3", "cancelled", "queued")
	log, _ := a.stint(0, "logs", "by-boto3")
	wantWords(t, log, "[algo-1] algo-1 read rows", "[algo-2] algo-2 read rows")
	a.stint(0, "pull", "by-boto3", "--to", "pulled")
	wantWords(t, a.listArchive("pulled/model.tar.gz"), "algo-1", "algo-2")
	a.stint(0, "cancel", "--reason", "not needed", a.backendID("shares", "waiting-0"))
	a.stint(130, "wait", a.backendID("shares", "waiting-0"))
	_, complaint := a.stint(1, "rm", "--force", "by-boto3")
	wantWords(t, complaint, "cannot delete")
}
