//go:build e2e && linux

package standin

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

const (
	logGroup      = "/aws/sagemaker/TrainingJobs"
	maxEventSize  = 256 << 10
	maxPageEvents = 10_000
	maxPageSize   = 1 << 20
)

type logStream struct {
	name   string
	events []logEvent
}

type logEvent struct {
	Timestamp int64  `json:"timestamp"`
	Message   string `json:"message"`
}

// collect turns a container's output into a stream, as lossily as SageMaker does:
// empty lines go, long ones are split, and control characters become #ooo.
func (s *Service) collect(name string, output io.Reader) {
	var stream *logStream
	for lines := bufio.NewReaderSize(output, maxEventSize); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		var message strings.Builder
		for _, r := range string(line) {
			if r < ' ' {
				fmt.Fprintf(&message, "#%03o", r)
			} else {
				message.WriteRune(r)
			}
		}
		if text := strings.TrimSpace(message.String()); text != "" {
			s.mu.Lock()
			if stream == nil {
				stream = &logStream{name: name}
				s.streams = append(s.streams, stream)
			}
			stream.events = append(stream.events, logEvent{now(), text})
			s.mu.Unlock()
		}
	}
}

func notFound(what string) *refusal {
	return &refusal{http.StatusBadRequest, "ResourceNotFoundException", "The specified " + what + " does not exist."}
}

func (s *Service) describeLogStreams(in struct {
	LogGroupName, LogStreamNamePrefix, NextToken string
	Limit                                        *int
}) (any, *refusal) {
	if in.LogGroupName != logGroup || len(s.streams) == 0 {
		return nil, notFound("log group")
	}
	var names []string
	for _, stream := range s.streams {
		if strings.HasPrefix(stream.name, in.LogStreamNamePrefix) {
			names = append(names, stream.name)
		}
	}
	slices.Sort(names)
	names, token, refused := page(names, func(name string) string { return name }, in.NextToken, in.Limit, 50)
	streams := []object{}
	for _, name := range names {
		streams = append(streams, object{"logStreamName": name})
	}
	return withToken(object{"logStreams": streams}, token), refused
}

func (s *Service) getLogEvents(in struct {
	LogGroupName, LogStreamName, NextToken string
	StartFromHead                          bool
}) (any, *refusal) {
	i := slices.IndexFunc(s.streams, func(stream *logStream) bool { return stream.name == in.LogStreamName })
	if in.LogGroupName != logGroup || i < 0 {
		return nil, notFound("log stream")
	}
	events := s.streams[i].events
	start := 0
	end := 0
	switch _, err := fmt.Sscanf(in.NextToken, "f/%d", &start); {
	case in.NextToken == "" && in.StartFromHead:
		// The first page is empty though there is more, as the API allows any to be.
	case in.NextToken == "":
		start = len(events) - 1
		end = len(events)
	case err != nil || start > len(events) || !in.StartFromHead:
		return nil, &refusal{http.StatusBadRequest, "InvalidParameterException", "The specified nextToken is invalid."}
	default:
		end = start
		for size := 0; end < len(events) && end-start < maxPageEvents && size+len(events[end].Message) <= maxPageSize; end++ {
			size += len(events[end].Message)
		}
	}
	return object{"events": events[start:end], "nextForwardToken": fmt.Sprint("f/", end), "nextBackwardToken": fmt.Sprint("b/", start)}, nil
}
