//go:build e2e && linux

package aws_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/internal/storage/storagetest"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

func TestS3IsAStore(t *testing.T) {
	t.Parallel()
	storagetest.Run(t, func(t *testing.T) storage.Store { return openStore(t, newPrefix(t)) })
}

func TestS3CopiesOnTheServer(t *testing.T) {
	t.Parallel()
	store := openStore(t, newPrefix(t))
	for name, size := range map[string]int{"a small+file": 100, "large": 65 << 20} {
		data := bytes.Repeat([]byte("1234567"), size/7)
		harness.Check(t, store.Put(t.Context(), name, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))))
		harness.Check(t, store.Copy(t.Context(), "copy", store.URI(name), int64(len(data))))
		if got := readObject(t, store, "copy"); !bytes.Equal(got, data) {
			t.Errorf("the copy of %s has %d bytes that are not the %d sent", name, len(got), len(data))
		}
	}
}

func readObject(t *testing.T, store *s3.Store, name string) []byte {
	t.Helper()
	r, err := store.Open(t.Context(), name, 0)
	harness.Check(t, err)
	data, err := io.ReadAll(r)
	harness.Check(t, errors.Join(err, r.Close()))
	return data
}

func TestS3KeepsOddNames(t *testing.T) {
	t.Parallel()
	store := openStore(t, newPrefix(t))
	names := []string{"d/a b", "d/a+b", "d/lr=1e-3,x", "d/100%", "d/%41", "d/é?#&", "d/<x>", "d/~'(*)!"}
	for _, name := range names {
		harness.Check(t, store.Put(t.Context(), name, strings.NewReader(name)))
	}
	entries, err := store.List(t.Context(), "d")
	harness.Check(t, err)
	for _, entry := range entries {
		data, err := storage.ReadFile(t.Context(), store, entry.Name)
		harness.Check(t, err)
		if string(data) != entry.Name || !slices.Contains(names, entry.Name) {
			t.Errorf("%q holds %q", entry.Name, data)
		}
	}
	harness.Check(t, store.Remove(t.Context(), "d"))
	if left, err := store.List(t.Context(), ""); len(entries) != len(names) || len(left) > 0 || err != nil {
		t.Errorf("listed %d of %d, and %v were left (%v)", len(entries), len(names), left, err)
	}
}

func TestS3UploadsInParts(t *testing.T) {
	t.Parallel()
	store := openStore(t, newPrefix(t))
	data := make([]byte, 17<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	path := filepath.Join(t.TempDir(), "model")
	harness.Check(t, os.WriteFile(path, data, 0o600))
	file, err := os.Open(path)
	harness.Check(t, err)
	defer file.Close()
	for name, c := range map[string]struct {
		content io.Reader
		want    []byte
	}{
		"file": {file, data}, "stream": {bytes.NewBuffer(data), data}, "whole-parts": {bytes.NewBuffer(data[:8<<20]), data[:8<<20]},
	} {
		harness.Check(t, store.Put(t.Context(), name, c.content))
		if got := readObject(t, store, name); !bytes.Equal(got, c.want) {
			t.Errorf("%s: %d bytes came back that are not the %d sent", name, len(got), len(c.want))
		}
	}
	broken := io.MultiReader(bytes.NewReader(data[:9<<20]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := store.Put(t.Context(), "broken", broken); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("Put of a failing reader: %v", err)
	}
	if _, err := store.Stat(t.Context(), "broken"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Stat after a failed Put: %v", err)
	}
}

func TestS3ListsAndRemovesPastOnePage(t *testing.T) {
	t.Parallel()
	store := openStore(t, newPrefix(t))
	var group errgroup.Group
	group.SetLimit(8)
	for i := range 1010 {
		group.Go(func() error { return store.Put(t.Context(), fmt.Sprint("d/", i), strings.NewReader("")) })
	}
	harness.Check(t, group.Wait())
	names, err := store.Children(t.Context(), "d")
	harness.Check(t, err)
	harness.Check(t, store.Remove(t.Context(), "d"))
	if left, err := store.List(t.Context(), "d"); len(names) != 1010 || len(left) > 0 || err != nil {
		t.Errorf("listed %d, and %d were left (%v)", len(names), len(left), err)
	}
}

func TestS3ErasesOldVersions(t *testing.T) {
	t.Parallel()
	bucket := "versioned-" + naming.NewID()
	endpoint := harness.Need(t, "STINT_TEST_S3_ENDPOINT")
	u := harness.NewUser(t)
	curl := func(args ...string) string {
		return u.Must("curl", append(args, "-fsS", "--aws-sigv4", "aws:amz:us-east-1:s3", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD",
			"--user", os.Getenv("AWS_ACCESS_KEY_ID")+":"+os.Getenv("AWS_SECRET_ACCESS_KEY"))...)
	}
	curl("-X", "PUT", endpoint+"/"+bucket)
	store := openStore(t, "s3://"+bucket+"/top")
	if found := checks.Versions(t.Context(), store, true); len(found) > 0 {
		t.Errorf("before versioning is on, doctor finds %v", found)
	}
	curl("-X", "PUT", endpoint+"/"+bucket+"?versioning=", "-H", "content-type: text/xml", "-d", "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>")
	for _, name := range []string{"secrets/a/job.json", "secrets/a/job.json", "secrets/a/hidden", "secrets/ab/job.json"} {
		harness.Check(t, store.Put(t.Context(), name, strings.NewReader("hunter2")))
	}
	harness.Check(t, store.Remove(t.Context(), "secrets/a/hidden"))
	harness.Check(t, lifecycle.EraseSecrets(t.Context(), store, "a"))
	if found := checks.Versions(t.Context(), store, true); len(found) != 1 || !strings.Contains(found[0].Message, "unless a rule expires them") {
		t.Errorf("doctor finds %v", found)
	}
	if left := curl(endpoint + "/" + bucket + "?versions="); strings.Contains(left, "secrets/a/") || !strings.Contains(left, "secrets/ab/job.json") {
		t.Errorf("the bucket has these versions: %s", left)
	}
}

func TestS3CreatesOnce(t *testing.T) {
	t.Parallel()
	store := openStore(t, newPrefix(t))
	harness.Check(t, store.Create(t.Context(), "claim", []byte("mine")))
	harness.Check(t, store.Create(t.Context(), "claim", []byte("mine")))
	if err := store.Create(t.Context(), "claim", []byte("theirs")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second Create: %v", err)
	}
}

func TestS3RefusalsKeepTheServersWords(t *testing.T) {
	t.Parallel()
	wrongKey, err := s3.New(newPrefix(t), s3.Options{Endpoint: harness.Need(t, "STINT_TEST_S3_ENDPOINT"), Getenv: func(name string) string {
		return map[string]string{"AWS_ACCESS_KEY_ID": os.Getenv("AWS_ACCESS_KEY_ID"), "AWS_SECRET_ACCESS_KEY": "mistyped"}[name]
	}})
	harness.Check(t, err)
	if _, err := wrongKey.List(t.Context(), ""); !errors.Is(err, job.ErrForbidden) || !strings.Contains(err.Error(), "SignatureDoesNotMatch") {
		t.Errorf("with a wrong key: %v", err)
	}
	if _, err := openStore(t, "s3://no-such-bucket/x").List(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "NoSuchBucket") {
		t.Errorf("with a wrong bucket: %v", err)
	}
}
