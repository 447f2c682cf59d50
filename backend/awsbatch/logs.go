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
	"github.com/stintml/stint/internal/base/ignore"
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
		log := servicelog.Log{Fetch: source.fetch, Ended: source.ended, Lag: logLag}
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
	// lastSearch is set once the attempt has ended. It forces a final search for streams.
	lastSearch bool
}

type logStream struct {
	name  string
	token *string
}

func (l *logSource) fetch(ctx context.Context, emit func(servicelog.Line) error) error {
	if len(l.streams) == 0 || l.lastSearch || time.Since(l.searchedAt) > streamSearch {
		if err := l.findStreams(ctx); err != nil {
			return err
		}
	}
	for _, stream := range l.streams {
		if err := l.drain(ctx, stream, emit); err != nil {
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
			page, err := pages.NextPage(ctx)
			if err = translate(err); errors.Is(err, job.ErrNotFound) {
				break // the log group does not exist until the account's first job writes
			} else if err != nil {
				return err
			}
			for _, found := range page.LogStreams {
				name := aws.ToString(found.LogStreamName)
				foundLatest = true
				if !slices.ContainsFunc(l.streams, func(s *logStream) bool { return s.name == name }) {
					l.streams = append(l.streams, &logStream{name: name})
				}
			}
		}
	}
	if foundLatest {
		l.searchedAt = time.Now()
	}
	return nil
}

// drain emits a stream's new lines. An empty page is not the end: CloudWatch marks that by returning the same token.
func (l *logSource) drain(ctx context.Context, stream *logStream, emit func(servicelog.Line) error) error {
	for {
		page, err := l.logs.GetLogEvents(ctx, &cloudwatchlogs.GetLogEventsInput{
			LogGroupName: aws.String(logGroup), LogStreamName: &stream.name, StartFromHead: aws.Bool(true), NextToken: stream.token,
		})
		if err != nil {
			return ignore.Errors(translate(err), job.ErrNotFound)
		}
		for _, event := range page.Events {
			if err := emit(servicelog.Line{Stream: stream.name, Time: aws.ToTime(fromMillis(event.Timestamp)), Text: aws.ToString(event.Message)}); err != nil {
				return err
			}
		}
		if page.NextForwardToken == nil || aws.ToString(stream.token) == *page.NextForwardToken {
			return nil
		}
		stream.token = page.NextForwardToken
	}
}

func (l *logSource) ended(ctx context.Context) (*time.Time, error) {
	end, err := l.driver.AttemptEnd(ctx, l.job, l.attempt)
	l.lastSearch = end != nil
	return end, err
}
