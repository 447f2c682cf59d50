package kubernetes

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

	"github.com/stintml/stint/job"
)

// change is news of one object.
type change struct {
	uid     types.UID
	raw     json.RawMessage
	deleted bool
}

type objectHead struct {
	Metadata struct {
		UID             types.UID
		ResourceVersion string
	}
}

// track reports a collection as it is, and then each change to it. It goes on
// after a cut connection, and lists again when its resource version has expired.
// It ends only with ctx or an error that lasts.
func (a *api) track(ctx context.Context, collection string, query url.Values, report func([]change)) error {
	known := map[types.UID]bool{}
	version := ""
	for idle := 0; ; idle++ {
		if version == "" {
			items, listed, err := listAll[json.RawMessage](ctx, a, request{path: collection, query: query})
			if err != nil {
				return err
			}
			version = listed
			report(differences(known, items))
		}
		began := time.Now()
		next, err := a.watch(ctx, collection, query, version, func(c change) {
			if known[c.uid] = true; c.deleted {
				delete(known, c.uid)
			}
			report([]change{c})
		})
		if refusal, ok := errors.AsType[*apiError](err); ok && refusal.code == http.StatusGone {
			next = ""
		} else if err != nil {
			return err
		}
		if next != "" && next != version || time.Since(began) > maxBackoff {
			idle = 0
		}
		if version = next; idle > 0 {
			if err := sleep(ctx, backoff(idle)); err != nil {
				return err
			}
		}
	}
}

// differences turns a fresh list into changes, and updates known.
func differences(known map[types.UID]bool, items []json.RawMessage) (changes []change) {
	missing := maps.Clone(known)
	for _, raw := range items {
		var head objectHead
		if json.Unmarshal(raw, &head) == nil {
			known[head.Metadata.UID] = true
			delete(missing, head.Metadata.UID)
			changes = append(changes, change{uid: head.Metadata.UID, raw: raw})
		}
	}
	for uid := range missing {
		delete(known, uid)
		changes = append(changes, change{uid: uid, deleted: true})
	}
	return changes
}

// watch follows one connection to its end, and returns the version to go on from.
func (a *api) watch(ctx context.Context, collection string, selectors url.Values, version string, report func(change)) (string, error) {
	// A connection that died in silence is given up soon after the server would have closed it.
	seconds := 240 + rand.N(120)
	streamCtx, cancel := context.WithTimeout(ctx, time.Duration(seconds+30)*time.Second)
	defer cancel()
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {version}, "timeoutSeconds": {strconv.Itoa(seconds)}}
	maps.Copy(query, selectors)
	response, err := a.open(streamCtx, request{path: collection, query: query})
	if err != nil {
		return version, err
	}
	defer response.Body.Close()
	for decoder := json.NewDecoder(response.Body); ; {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		if decoder.Decode(&event) != nil {
			return version, ctx.Err()
		}
		if event.Type == "ERROR" {
			var status metav1.Status
			_ = json.Unmarshal(event.Object, &status) // any error is answered by listing again
			return version, &apiError{code: http.StatusGone, message: status.Message}
		}
		var head objectHead
		if err := json.Unmarshal(event.Object, &head); err != nil {
			return version, job.Errorf(job.ErrUnavailable, "reading a watch on %s: %w", collection, err)
		}
		if version = head.Metadata.ResourceVersion; event.Type != "BOOKMARK" {
			report(change{head.Metadata.UID, event.Object, event.Type == "DELETED"})
		}
	}
}
