package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/stintml/stint/job"
)

const (
	// Built-in types are several times cheaper to list as protocol buffers.
	AcceptProtobuf = runtime.ContentTypeProtobuf + ", application/json"
	acceptMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
)

type protobufMessage interface{ Unmarshal([]byte) error }

// DecodeBody reads a reply in JSON or in protocol buffers.
func DecodeBody(body []byte, out any) (err error) {
	envelope, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00"))
	if message, ok := out.(protobufMessage); ok && isProtobuf {
		var unknown runtime.Unknown
		err = unknown.Unmarshal(envelope)
		if err == nil {
			err = message.Unmarshal(unknown.Raw)
		}
	} else {
		err = json.Unmarshal(body, out)
	}
	if err != nil {
		return fmt.Errorf("reading the API server's reply: %w", err)
	}
	return nil
}

func (a *Client) Get(ctx context.Context, path string, out any) error {
	return a.Do(ctx, Request{Path: path}, out)
}

func (a *Client) Create(ctx context.Context, collection string, body, out any) error {
	return a.Do(ctx, Request{Method: http.MethodPost, Path: collection, Body: body, Query: url.Values{"fieldValidation": {"Strict"}}}, out)
}

// DryRun asks the server to validate and admit an object without storing it.
func (a *Client) DryRun(ctx context.Context, collection string, body, out any) error {
	return a.Do(ctx, Request{Method: http.MethodPost, Path: collection, Body: body, Query: url.Values{"dryRun": {"All"}, "fieldValidation": {"Strict"}}}, out)
}

// Fields is part of an object, for a patch.
type Fields = map[string]any

// Patch applies a JSON merge patch.
func (a *Client) Patch(ctx context.Context, path string, patch Fields) error {
	return a.Do(ctx, Request{Method: http.MethodPatch, Path: path, Body: patch, ContentType: "application/merge-patch+json"}, nil)
}

// PatchMetadata merges labels, annotations or other fields into an object's metadata.
func (a *Client) PatchMetadata(ctx context.Context, path string, metadata Fields) error {
	return a.Patch(ctx, path, Fields{"metadata": metadata})
}

// Remove deletes an object and what it owns. A missing object is not an error.
func (a *Client) Remove(ctx context.Context, path string) error {
	err := a.Do(ctx, Request{Method: http.MethodDelete, Path: path, Query: url.Values{"propagationPolicy": {"Background"}}}, nil)
	if errors.Is(err, job.ErrNotFound) {
		return nil
	}
	return err
}
