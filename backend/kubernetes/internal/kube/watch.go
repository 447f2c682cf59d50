package kube

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// Change is a new version of one object, or its deletion.
type Change struct {
	UID     types.UID
	Raw     json.RawMessage
	Deleted bool
}

// Track reports a collection as it is, and then each change to it. It goes on
// after a cut connection, and lists again when its resource version has expired.
// It ends only with ctx or a lasting error. client-go's Reflector and RetryWatcher
// would retry such an error for ever, and the user would never learn of it.
func (a *Client) Track(ctx context.Context, collection string, query url.Values, report func([]Change)) error {
	known := map[types.UID]bool{}
	version := ""
	for idle := 0; ; idle++ {
		if version == "" {
			items, listed, err := ListJSON[json.RawMessage](ctx, a, Request{Path: collection, Query: query})
			if err != nil {
				return err
			}
			version = listed
			report(differences(known, items))
		}
		began := time.Now()
		next, err := a.watch(ctx, collection, query, version, func(c Change) {
			known[c.UID] = true
			if c.Deleted {
				delete(known, c.UID)
			}
			report([]Change{c})
		})
		if refusal, ok := errors.AsType[*StatusError](err); ok && refusal.code == http.StatusGone {
			next = ""
		} else if err != nil {
			return err
		}
		advanced := next != "" && next != version
		if advanced || time.Since(began) > 3*time.Second {
			idle = 0
		}
		version = next
		if idle > 0 {
			if err := backoff.Pause(ctx, min(idle, maxPauseStep)); err != nil {
				return err
			}
		}
	}
}

// differences turns a fresh list into changes, and updates known.
func differences(known map[types.UID]bool, items []json.RawMessage) (changes []Change) {
	missing := maps.Clone(known)
	for _, raw := range items {
		var head metav1.PartialObjectMetadata
		if json.Unmarshal(raw, &head) == nil {
			known[head.UID] = true
			delete(missing, head.UID)
			changes = append(changes, Change{UID: head.UID, Raw: raw})
		}
	}
	for uid := range missing {
		delete(known, uid)
		changes = append(changes, Change{UID: uid, Deleted: true})
	}
	return changes
}

// watch follows one connection to its end, and returns the version to go on from, or "" if that has expired.
func (a *Client) watch(ctx context.Context, collection string, selectors url.Values, version string, report func(Change)) (string, error) {
	// The timeout ends a dead connection soon after the server would have closed it.
	seconds := 240 + rand.N(120)
	streamCtx, cancel := context.WithTimeout(ctx, time.Duration(seconds+30)*time.Second)
	defer cancel()
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {version}, "timeoutSeconds": {strconv.Itoa(seconds)}}
	maps.Copy(query, selectors)
	body, err := a.open(streamCtx, Request{Path: collection, Query: query})
	if err != nil {
		return version, err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var event metav1.WatchEvent
		if decoder.Decode(&event) != nil {
			return version, ctx.Err()
		}
		if event.Type == "ERROR" {
			return "", nil // whatever the error, the remedy is to list again
		}
		var head metav1.PartialObjectMetadata
		if err := json.Unmarshal(event.Object.Raw, &head); err != nil {
			return version, job.Errorf(job.ErrUnavailable, "reading a watch on %s: %w", collection, err)
		}
		version = head.ResourceVersion
		if event.Type != "BOOKMARK" {
			report(Change{head.UID, event.Object.Raw, event.Type == "DELETED"})
		}
	}
}
