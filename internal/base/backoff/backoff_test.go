package backoff

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stintml/stint/job"
)

func TestPausesGrowToTheirLimitAndStartAgain(t *testing.T) {
	p := Pauses{First: 2, Longest: 9}
	got := []time.Duration{p.Next(), p.Next(), p.Next(), p.Next()}
	p.Reset()
	got = append(got, p.Next())
	if want := []time.Duration{2, 4, 8, 9, 2}; !slices.Equal(got, want) {
		t.Errorf("got %d, want %d", got, want)
	}
}

func TestPollEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
		defer cancel()
		calls := 0
		err := Poll(ctx, time.Second, 2*time.Second, func() (bool, error) {
			calls++
			return false, nil
		})
		if calls != 4 || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%d calls, then %v", calls, err)
		}
	})
}

func TestRetryRepeatsOnlyTemporaryErrors(t *testing.T) {
	for temporary, want := range map[bool]int{true: 3, false: 1} {
		calls := 0
		err := Retry(t.Context(), 3, time.Microsecond, func() (bool, error) {
			calls++
			return temporary, io.EOF
		})
		if calls != want || !errors.Is(err, io.EOF) {
			t.Errorf("temporary=%t: %d calls, then %v", temporary, calls, err)
		}
	}
}

func TestOutageGivesUpAfterItsPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		reports := 0
		outage := Outage{Patience: time.Minute, OnLasting: func(error) { reports++ }}
		err := outage.Retry(t.Context(), func() error { return job.ErrUnavailable })
		if !errors.Is(err, job.ErrUnavailable) || reports != 1 || time.Since(began) < time.Minute {
			t.Errorf("%v after %s and %d reports", err, time.Since(began), reports)
		}
	})
}
