package kube

import (
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/job"
)

func TestOnlyAServerThatWasNotListeningCountsAsRestarted(t *testing.T) {
	for failure, want := range map[error]error{
		&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}: job.ErrUnavailable,
		&net.OpError{Op: "read", Err: syscall.ECONNRESET}:   job.ErrForbidden,
		io.ErrUnexpectedEOF: job.ErrForbidden,
		// The server itself says this of an add-on that is down.
		&StatusError{code: http.StatusServiceUnavailable, reason: metav1.StatusReasonServiceUnavailable}: job.ErrForbidden,
	} {
		var r restarts
		denial := &StatusError{code: http.StatusForbidden}
		r.observe(failure)
		r.observe(denial)
		if !errors.Is(denial, want) {
			t.Errorf("after %#v a denial is %v, want %v", failure, denial.Unwrap(), want)
		}
	}
}
