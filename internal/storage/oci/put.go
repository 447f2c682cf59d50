package oci

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/job"
)

// partSize is over 10 MiB, which some of Oracle's documents give as the least.
const partSize = 2 * parts.Size

// Put implements [storage.Store].
func (s *Store) Put(ctx context.Context, name string, content io.Reader) error {
	if err := storage.CheckName(name); err != nil {
		return err
	}
	return parts.Put(ctx, &upload{store: s, name: name}, content, partSize, s.Progress)
}

// Create writes a small file that does not exist yet, or returns [fs.ErrExist].
// The data must be unique to the call: see [storage.CheckCreated].
func (s *Store) Create(ctx context.Context, name string, data []byte) error {
	if err := storage.CheckName(name); err != nil {
		return err
	}
	u := &upload{store: s, name: name, condition: http.Header{"If-None-Match": {"*"}}}
	err := u.PutWhole(ctx, bytes.NewReader(data))
	if errors.Is(err, job.ErrExists) {
		return storage.CheckCreated(ctx, s, name, data)
	}
	return err
}

// upload implements [parts.Object].
type upload struct {
	store     *Store
	name, id  string
	condition http.Header
	sent      atomic.Int64
}

func (u *upload) PutWhole(ctx context.Context, content parts.Source) error {
	_, err := u.store.send(ctx, request{operation: "PutObject", method: http.MethodPut, path: "o/" + u.store.key(u.name), header: u.condition, content: content})
	return err
}

func (u *upload) Start(ctx context.Context) error {
	var started struct{ UploadID string }
	details := map[string]string{"object": u.store.key(u.name)}
	_, err := u.store.send(ctx, request{operation: "CreateMultipartUpload", method: http.MethodPost, path: "u", details: details, reply: &started})
	u.id = started.UploadID
	return err
}

func (u *upload) request(operation, method string) request {
	return request{operation: operation, method: method, path: "u/" + u.store.key(u.name), query: url.Values{"uploadId": {u.id}}}
}

func (u *upload) Send(ctx context.Context, number int32, content parts.Source) (string, error) {
	r := u.request("UploadPart", http.MethodPut)
	r.query.Set("uploadPartNum", strconv.Itoa(int(number)))
	r.content = content
	response, err := u.store.send(ctx, r)
	if err != nil {
		return "", err
	}
	u.sent.Add(content.Size())
	return response.Header.Get("ETag"), nil
}

func (u *upload) Complete(ctx context.Context, sent []parts.Part) error {
	var list []map[string]any
	for _, part := range sent {
		list = append(list, map[string]any{"partNum": part.Number, "etag": part.ETag})
	}
	r := u.request("CommitMultipartUpload", http.MethodPost)
	r.details = map[string]any{"partsToCommit": list}
	_, err := u.store.send(ctx, r)
	if errors.Is(err, job.ErrNotFound) {
		// A commit whose reply was lost has used up the upload.
		if stored, statErr := u.store.Stat(ctx, u.name); statErr == nil && stored.Size == u.sent.Load() {
			return nil
		}
	}
	return err
}

func (u *upload) Abort(ctx context.Context) error {
	_, err := u.store.send(ctx, u.request("AbortMultipartUpload", http.MethodDelete))
	return err
}
