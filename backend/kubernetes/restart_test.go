package kubernetes

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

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
