package jobdir

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

func keepsItsNames[T any](t *testing.T, text string) {
	t.Helper()
	text = strings.ReplaceAll(text, "TIME", `"2026-01-02T03:04:05Z"`)
	value, err := Decode[T]("the file", []byte(text))
	again, _ := json.Marshal(value)
	var want, got any
	if err := errors.Join(err, json.Unmarshal([]byte(text), &want), json.Unmarshal(again, &got)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%T: %s", value, diff)
	}
}

// Stored jobs hold these names, so none may change.
func TestVersion1KeepsItsNames(t *testing.T) {
	keepsItsNames[Record](t, `{"version":1,"job":"a","attempt":1,"name":"main-0","role":"main","rank":0,"state":"failed","node":"n",
		"exitCode":3,"reason":"Error","gpus":["0"],"ports":{"tensorboard":1},"message":"m","startedAt":TIME,"finishedAt":TIME,
		"logSize":1,"resultFiles":1,"warnings":["w"],"metrics":{"loss":1},"model":{"name":"m","version":"1","url":"u"},
		"verdict":{"number":1,"state":"failed","reason":"Error","message":"m","exitCode":3,"startedAt":TIME,"finishedAt":TIME,
			"firstFailure":"main-0","again":true}}`)
	keepsItsNames[Stop](t, `{"version":1,"attempt":1,"reason":"Cancelled","message":"m"}`)
	keepsItsNames[trialEnd](t, `{"version":1,"state":"failed","reason":"Error","exitCode":3,"startedAt":TIME,"finishedAt":TIME}`)
	keepsItsNames[versionedTelemetry](t, `{"version":1,"replica":"main-0","curves":{"loss":[{"time":TIME,"step":1,"value":2}]},
		"usage":[{"time":TIME,"cpus":1,"memoryBytes":2,"gpus":[{"id":"0","percent":1,"memoryBytes":2,"memoryTotalBytes":3}]}]}`)
}

func TestVersion2KeepsItsNames(t *testing.T) {
	const files = `[{"path":"f%FF","size":1,"mode":420,"modTime":2,"changed":3,"inode":4,"link":"l","key":"k","borrowed":true,"incomplete":true}]`
	keepsItsNames[Record](t, `{"version":2,"job":"a","attempt":1,"name":"main-0","role":"main","rank":0,"state":"failed","node":"n",
		"exitCode":3,"noResults":true,"counted":true,"resultFiles":1,"checkpointFiles":1}`)
	keepsItsNames[Workspace](t, `{"version":2,"job":"a","replica":"main-0","rank":0,"since":1,"workDir":"w","code":"c","keep":["*"],
		"checkout":true,"noResults":true,"baseline":`+files+`,"listed":true,"work":`+files+`,"writer":1}`)
	keepsItsNames[attemptWork](t, `{"version":2,"files":`+files+`}`)
	keepsItsNames[CheckpointCopy](t, `{"version":2,"replica":"main-0","writer":1,"files":`+files+`,"dropped":`+files+`}`)
}

func TestEachFileOfALaterVersionIsRefused(t *testing.T) {
	const replica = "jobs/a/attempts/1/main-0/"
	ctx := t.Context()
	results := func(r Reader) error {
		_, err := r.Results(ctx, "a")
		return err
	}
	for name, read := range map[string]func(Reader) error{
		replica + "record.json": func(r Reader) error {
			_, err := r.AllRecords(ctx, "a")
			return err
		},
		"jobs/a/work/main-0.json": results,
		"jobs/a/checkpoint-copies/main-0.json": func(r Reader) error {
			_, err := r.Checkpoints(ctx, "a")
			return err
		},
		replica + "telemetry.json": func(r Reader) error {
			_, err := r.Telemetry(ctx, "a")
			return err
		},
		"jobs/a/stop.json": func(r Reader) error {
			_, err := ReadStop(ctx, r.Store, "a", 1)
			return err
		},
		"jobs/a/ended/0.json": func(r Reader) error {
			_, err := EndTrial(ctx, r.Store, "a", 1, 2, &job.Status{})
			return err
		},
	} {
		for _, later := range []string{`{"version":12,"new":1}`, `{"state":[],"reason":[],"files":0,"usage":0,"version":12}`} {
			store := storage.NewDir(t.TempDir())
			if err := errors.Join(
				WriteRecord(ctx, store, &Record{Job: "a", Attempt: 1, Replica: job.Replica{Name: "main-0"}}),
				store.Put(ctx, name, strings.NewReader(later)),
			); err != nil {
				t.Fatal(err)
			}
			if err := read(Reader{Store: store}); !errors.Is(err, job.ErrUnsupported) || !strings.Contains(err.Error(), name+" has version 12") {
				t.Errorf("%s holding %s: %v", name, later, err)
			}
		}
	}
}
