package remote

import (
	"errors"
	"io"
	"io/fs"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/storage"
)

func TestStepsRunInOrderAndStopAtAFailure(t *testing.T) {
	ctx := t.Context()
	root := t.TempDir()
	requests, toServer := io.Pipe()
	answers, toClient := io.Pipe()
	go func() { toClient.CloseWithError(Serve(ctx, root, requests, toClient)) }()
	client := NewClient(duplex{answers, toServer, toServer.Close})
	defer client.Close()
	stages := func(token, file string) [][]storage.Step {
		return [][]storage.Step{
			{{Op: storage.StepCreate, Name: "job/record", Data: []byte(token)}},
			{{Op: storage.StepPut, Name: file, Private: true}},
			{{Op: storage.StepChildren, Name: "job"}, {Op: storage.StepExists, Name: file}, {Op: storage.StepExists, Name: "other"}},
		}
	}

	// The second time is as after a lost reply.
	for range 2 {
		got, err := RunSteps(ctx, client, stages("mine", "job/secret")...)
		want := [][]storage.StepResult{{{}}, {{}}, {{Children: []storage.Exact{"record", "secret"}}, {Exists: true}, {}}}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%v\n%s", err, diff)
		}
	}
	if entry, err := client.Stat(ctx, "job/secret"); err != nil || entry.Mode.Perm() != 0o600 {
		t.Errorf("the private file is %+v, %v", entry, err)
	}

	_, err := RunSteps(ctx, client, stages("theirs", "job/late")...)
	if written, _ := storage.Exists(ctx, client, "job/late"); written || !errors.Is(err, fs.ErrExist) {
		t.Errorf("another's claim gave %v, and the next stage ran: %v", err, written)
	}
	if _, err := RunSteps(ctx, client, []storage.Step{{Op: storage.StepPut, Name: "../outside"}}); !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("a name outside the folder gave %v", err)
	}
}
