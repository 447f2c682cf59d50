package awsbatch

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/lifecycle/servicelog"
	"github.com/stintml/stint/job"
)

const (
	// logRate is how often a second stint makes each kind of request to CloudWatch, for all the logs that
	// it reads together. An account may call GetLogEvents 10 times a second in some regions, and cannot raise that.
	logRate = 8
	// tokenLife is how long a page's token is used. It expires after 24 hours, and a quiet stream gives no new one.
	tokenLife = 12 * time.Hour
)

// limited makes a request to CloudWatch wait for its turn.
func limited(limit rateLimit) func(*cloudwatchlogs.Options) {
	return func(o *cloudwatchlogs.Options) { o.HTTPClient = limitedClient{o.HTTPClient, limit} }
}

// logStream is a place in a CloudWatch stream.
type logStream struct {
	account *account
	name    string
	// start and token ask for the next page.
	start    *int64
	token    *string
	issuedAt time.Time
	// latest is the time of the last event, and atLatest counts the events of that time. They mark the place without a token.
	latest   int64
	atLatest int
	// repeats is how many events of that time will come a second time.
	repeats int
}

func (s *logStream) page(ctx context.Context, in cloudwatchlogs.GetLogEventsInput) (*cloudwatchlogs.GetLogEventsOutput, error) {
	in.LogGroupName = aws.String(logGroup)
	in.LogStreamName = &s.name
	return s.account.logs.GetLogEvents(ctx, &in, limited(s.account.eventRate))
}

func (s *logStream) line(event types.OutputLogEvent) servicelog.Line {
	return servicelog.Line{Stream: s.name, Time: aws.ToTime(fromMillis(event.Timestamp)), Text: aws.ToString(event.Message)}
}

// drain emits the new lines. An empty page is not the end: CloudWatch marks that by returning the same token.
func (s *logStream) drain(ctx context.Context, emit func(servicelog.Line) error) error {
	// A job that writes without a pause has no end to reach, so the read stops at the time when it began.
	var began time.Time
	if s.token != nil && time.Since(s.issuedAt) > tokenLife {
		s.dropToken()
	}
	mayRestart := true
	for {
		page, err := s.page(ctx, cloudwatchlogs.GetLogEventsInput{StartFromHead: aws.Bool(true), StartTime: s.start, NextToken: s.token})
		if _, badToken := errors.AsType[*types.InvalidParameterException](err); badToken && mayRestart {
			mayRestart = false
			s.dropToken()
			continue
		}
		if err != nil {
			return ignore.Errors(translate(err), job.ErrNotFound)
		}
		if now, ok := awsmiddleware.GetServerTime(page.ResultMetadata); ok && began.IsZero() {
			began = now.Add(time.Second) // the Date header is rounded down
		}
		for _, event := range page.Events {
			if !s.advance(aws.ToInt64(event.Timestamp)) {
				continue
			}
			if err := emit(s.line(event)); err != nil {
				return err
			}
		}
		if page.NextForwardToken == nil || aws.ToString(s.token) == *page.NextForwardToken {
			return nil
		}
		s.token = page.NextForwardToken
		s.issuedAt = time.Now().Round(0) // the monotonic clock stops while a laptop sleeps
		if len(page.Events) > 0 && !began.IsZero() && s.latest > began.UnixMilli() {
			return nil
		}
	}
}

// dropToken goes on from the time of the last event.
func (s *logStream) dropToken() {
	s.token = nil
	if s.atLatest > 0 {
		s.start = new(s.latest)
		s.repeats = s.atLatest
	}
}

// advance counts an event, and reports false for one that was emitted before.
func (s *logStream) advance(at int64) bool {
	switch {
	case at > s.latest:
		s.latest = at
		s.atLatest = 1
		s.repeats = 0
	case at == s.latest && s.repeats > 0:
		s.repeats--
		return false
	case at == s.latest:
		s.atLatest++
	}
	return true
}

// backward yields the stream's lines, the last one first.
func (s *logStream) backward(ctx context.Context) iter.Seq2[servicelog.Line, error] {
	return func(yield func(servicelog.Line, error) bool) {
		var token *string
		for {
			page, err := s.page(ctx, cloudwatchlogs.GetLogEventsInput{NextToken: token})
			if err = translate(err); errors.Is(err, job.ErrNotFound) {
				return
			} else if err != nil {
				yield(servicelog.Line{}, err)
				return
			}
			for _, event := range slices.Backward(page.Events) {
				if !yield(s.line(event), nil) {
					return
				}
			}
			if page.NextBackwardToken == nil || aws.ToString(token) == *page.NextBackwardToken {
				return
			}
			token = page.NextBackwardToken
		}
	}
}
