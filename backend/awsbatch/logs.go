package awsbatch

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle/servicelog"
	"github.com/stintml/stint/job"
)

const (
	logGroup = "/aws/sagemaker/TrainingJobs"
	// logLag is how long after a training job's end its last lines may still reach CloudWatch.
	logLag = 5 * time.Second
	// streamSearch is how often to look for further streams once one is known.
	streamSearch = 15 * time.Second
)

func (d *batchDriver) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		j, err := d.Find(ctx, id)
		if err != nil {
			yield(driver.LogChunk{}, err)
			return
		}
		// Drop the cached description, so that each poll asks Batch again.
		j.Record.foreign = nil
		source := &logSource{driver: d, account: d.connection, job: j, attempt: req.Attempt, host: req.Replica}
		log := servicelog.Log{Fetch: source.fetch, Ended: source.ended, Lag: logLag, Seeker: source, Origins: &d.logOrigins}
		if !j.Record.Native {
			rank := slices.IndexFunc(j.Record.Spec.Slots(), func(slot job.Slot) bool { return slot.Name() == req.Replica })
			log.Store = j.Store
			source.host = hostName(rank)
		}
		log.Read(ctx, id, req)(yield)
	}
}

// logSource reads the CloudWatch streams of one node. A job has one for each
// training job, and a further one each time that spot capacity comes back.
type logSource struct {
	*account
	driver     *batchDriver
	job        *batchJob
	attempt    int
	host       string
	streams    []*logStream
	searchedAt time.Time
	// first, if set, is the line to start at.
	first servicelog.Line
	// lastSearch is set once the attempt has ended. It forces a final search for streams.
	lastSearch bool
}

func (l *logSource) fetch(ctx context.Context, emit func(servicelog.Line) error) error {
	if len(l.streams) == 0 || l.lastSearch || time.Since(l.searchedAt) > streamSearch {
		if err := l.findStreams(ctx); err != nil {
			return err
		}
	}
	first := slices.IndexFunc(l.streams, func(s *logStream) bool { return s.name == l.first.Stream })
	if first >= 0 && l.streams[first].start == nil {
		l.streams[first].start = new(l.first.Time.UnixMilli())
	}
	for _, stream := range l.streams[max(first, 0):] {
		if err := stream.drain(ctx, emit); err != nil {
			return err
		}
	}
	return nil
}

func (l *logSource) findStreams(ctx context.Context) error {
	j, err := l.serviceJobOf(ctx, l.job, l.job.ID)
	if err != nil {
		return err
	}
	foundLatest := false
	for i, run := range j.Runs {
		// Agents number attempts themselves, and say in each frame which it belongs to.
		if l.job.Record.Native && i+1 != l.attempt {
			continue
		}
		in := &cloudwatchlogs.DescribeLogStreamsInput{LogGroupName: aws.String(logGroup), LogStreamNamePrefix: aws.String(run.Name + "/" + l.host + "-")}
		foundLatest = false
		for pages := cloudwatchlogs.NewDescribeLogStreamsPaginator(l.logs, in); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx, limited(l.streamRate))
			if err = translate(err); errors.Is(err, job.ErrNotFound) {
				break // the log group does not exist until the account's first job writes
			} else if err != nil {
				return err
			}
			for _, found := range page.LogStreams {
				name := aws.ToString(found.LogStreamName)
				foundLatest = true
				if !slices.ContainsFunc(l.streams, func(s *logStream) bool { return s.name == name }) {
					l.streams = append(l.streams, &logStream{account: l.account, name: name})
				}
			}
		}
	}
	if foundLatest {
		l.searchedAt = time.Now()
	}
	return nil
}

// Backward implements [servicelog.Seeker].
func (l *logSource) Backward(ctx context.Context) iter.Seq2[servicelog.Line, error] {
	return func(yield func(servicelog.Line, error) bool) {
		if err := l.findStreams(ctx); err != nil {
			yield(servicelog.Line{}, err)
			return
		}
		for _, stream := range slices.Backward(l.streams) {
			for line, err := range stream.backward(ctx) {
				if !yield(line, err) {
					return
				}
			}
		}
	}
}

// StartAt implements [servicelog.Seeker].
func (l *logSource) StartAt(line servicelog.Line) { l.first = line }

func (l *logSource) ended(ctx context.Context) (*time.Time, error) {
	end, err := l.driver.AttemptEnd(ctx, l.job, l.attempt)
	l.lastSearch = end != nil
	return end, err
}
