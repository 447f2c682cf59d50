package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

func (s *Server) targets(*http.Request) (any, error) {
	targets := slices.DeleteFunc(s.client.Targets(), func(t stint.Target) bool { return s.only != "" && t.Name != s.only })
	for i := range targets {
		targets[i].Defaults = job.Spec{}
	}
	return targets, nil
}

// answer is a target's reply, unless Pending is set.
type answer struct {
	Pending bool   `json:"pending,omitempty"`
	Error   string `json:"error,omitempty"`
	Items   any    `json:"items,omitempty"`
}

// answers lets a slow call to a target go on between the browser's requests.
// A browser has only a few connections, so waiting for a slow target on one would hold up the others.
type answers struct {
	mu      sync.Mutex
	pending map[string]chan answer
}

func (a *answers) get(ctx context.Context, key string, ask func(context.Context) (any, error)) answer {
	const patience = time.Second
	const limit = time.Minute
	const kept = 10 * time.Second
	a.mu.Lock()
	ready, asked := a.pending[key]
	forget := func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.pending[key] == ready {
			delete(a.pending, key)
		}
	}
	if !asked {
		ready = make(chan answer, 1)
		a.pending[key] = ready
		go func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
			defer cancel()
			items, err := ask(ctx)
			if err != nil && !errors.Is(err, job.ErrUnsupported) {
				ready <- answer{Error: err.Error(), Items: items}
			} else {
				ready <- answer{Items: items}
			}
			time.AfterFunc(kept, forget)
		}()
	}
	a.mu.Unlock()
	select {
	case result := <-ready:
		forget()
		return result
	case <-time.After(patience):
		return answer{Pending: true}
	}
}

func (s *Server) perTarget(ask func(context.Context, *stint.Client, url.Values) (any, error)) reply {
	return func(r *http.Request) (any, error) {
		client := s.on(r)
		query := r.URL.Query()
		return s.answers.get(r.Context(), r.URL.RequestURI(), func(ctx context.Context) (any, error) { return ask(ctx, client, query) }), nil
	}
}

func queues(ctx context.Context, client *stint.Client, _ url.Values) (any, error) {
	return client.Queues(ctx)
}

func nodes(ctx context.Context, client *stint.Client, _ url.Values) (any, error) {
	return client.Nodes(ctx)
}

// mostListed bounds a list, and how far back a search looks for part of a name.
const mostListed = 2000

func listJobs(ctx context.Context, client *stint.Client, query url.Values) (any, error) {
	limit, _ := strconv.Atoi(query.Get("limit"))
	filter := job.Filter{Limit: min(max(limit, 1), mostListed)}
	for state := range strings.FieldsFuncSeq(query.Get("state"), func(r rune) bool { return r == ',' }) {
		filter.States = append(filter.States, job.State(state))
	}
	text := strings.TrimSpace(query.Get("q"))
	if text == "" {
		return summaries(client.List(ctx, filter))
	}
	recent := filter
	named := filter
	prefixed := filter
	recent.Limit = mostListed
	named.Name = text
	prefixed.IDPrefix = text
	searches := []job.Filter{recent, named}
	if job.ValidID(text) {
		searches = append(searches, prefixed)
	}
	found := []job.Status{}
	seen := map[string]bool{}
	var incomplete error
	for i, search := range searches {
		jobs, err := client.List(ctx, search)
		if jobs == nil {
			return nil, err
		}
		incomplete = cmp.Or(incomplete, err)
		for _, j := range jobs {
			if !seen[j.ID] && mentions(&j, text) {
				found = append(found, j)
				seen[j.ID] = true
			}
		}
		if i == 0 && len(jobs) < mostListed {
			break // there are no older jobs
		}
	}
	return summaries(found[:min(len(found), filter.Limit)], incomplete)
}

func mentions(status *job.Status, text string) bool {
	words := []string{status.ID, status.Name, status.Queue, status.Kind}
	for key, value := range status.Labels {
		words = append(words, key+"="+value)
	}
	return strings.Contains(strings.ToLower(strings.Join(words, "\n")), strings.ToLower(text))
}

// summaries is dropDetails for the answer of a list.
func summaries(jobs []job.Status, err error) ([]job.Status, error) {
	dropDetails(jobs)
	return jobs, err
}

// dropDetails drops what a list does not show, since it is sent again every few seconds.
func dropDetails(jobs []job.Status) {
	for i := range jobs {
		j := &jobs[i]
		j.Spec = nil
		j.Code = nil
		j.Attempts = nil
		j.Events = nil
		j.Replicas = nil
	}
}
