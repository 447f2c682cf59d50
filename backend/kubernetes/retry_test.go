package kubernetes

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/stintml/stint/job"
)

func TestADenialIsRetriedOnlyAfterTheServerRestarts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		codes []int // the last is repeated
		want  error
	}{
		"roles not read yet":        {[]int{502, 403, 403, 200}, nil},
		"accounts not read yet":     {[]int{503, 401, 200}, nil},
		"a denial that lasts":       {[]int{502, 403}, job.ErrForbidden},
		"no outage":                 {[]int{403, 200}, job.ErrForbidden},
		"the server only throttled": {[]int{429, 403, 200}, job.ErrForbidden},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var calls atomic.Int32
			cluster := stubServer(t, map[string]http.HandlerFunc{"/thing": func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(c.codes[min(int(calls.Add(1)), len(c.codes))-1])
			}})
			if err := cluster.api.Get(t.Context(), "/thing", nil); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestOnlyAConflictOverTheQuotaIsRetried(t *testing.T) {
	t.Parallel()
	for resource, want := range map[string]error{"resourcequotas": nil, "jobs": job.ErrState} {
		var calls atomic.Int32
		cluster := stubServer(t, map[string]http.HandlerFunc{"/things": func(w http.ResponseWriter, r *http.Request) {
			if calls.Add(1) == 1 {
				w.WriteHeader(http.StatusConflict)
				replies(apierrors.NewConflict(schema.GroupResource{Resource: resource}, "site", errors.New("modified")).Status())(w, r)
			}
		}})
		if err := cluster.api.Create(t.Context(), "/things", struct{}{}, nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", resource, err, want)
		}
	}
}
