package plan

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

// Stored plans hold these names, so none may change.
const version1 = `{"version":1,"spec":{"id":"a","command":["true"]},
	"code":{"digest":"d","folder":"/f","commit":"c","dirty":true,"inputs":{"in":"e"},"linked":["data"]},
	"links":{"data":"/data"},"target":"t","agents":["a"],
	"site":{"root":"/r","mirror":"s3://b/p","s3":{"endpoint":"http://e","region":"r"},"bundles":{"d":["/p"]},"checkpointDir":"/c",
		"privateFile":"/s","erasePrivate":true,"erasePrivateEarly":true,
		"platform":"kubernetes","leader":"h:1","operator":true,"launcher":["l"],
		"container":"podman","framedLog":true,"terminationLog":"/t","retryInPlace":true,"notifies":true,"linger":"30m","onExit":["x"]}}`

func wantSameJSON(t *testing.T, got []byte, want string) {
	t.Helper()
	var a, b any
	if err := errors.Join(json.Unmarshal([]byte(want), &a), json.Unmarshal(got, &b)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(a, b); diff != "" {
		t.Error(diff)
	}
}

func TestVersion1KeepsItsNames(t *testing.T) {
	p, err := Decode([]byte(version1))
	if err != nil {
		t.Fatal(err)
	}
	again, _ := p.Encode()
	wantSameJSON(t, again, strings.Replace(version1, `"version":1`, `"version":2`, 1))

	for text, into := range map[string]any{`{"environ":["A=b"],"secrets":{"K":"v"}}`: new(Private), `{"trial":1,"attempt":2}`: new(NextTrial)} {
		_ = json.Unmarshal([]byte(text), into)
		again, _ := json.Marshal(into)
		wantSameJSON(t, again, text)
	}
}

func TestOtherPlansAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":3}`:                        "has version 3",
		`{"site":{"linger":[]},"version":3}`:   "has version 3",
		`{"version":1,"site":"of a new kind"}`: "is damaged",
		`{"version":1,"si`:                     "is damaged",
		`{}`:                                   "has no version",
	} {
		_, err := Decode([]byte(text))
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, job.ErrUnsupported) != strings.HasPrefix(want, "has version") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
