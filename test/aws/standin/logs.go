//go:build e2e && linux

package standin

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sort"
	"strings"
)

const (
	logGroup      = "/aws/sagemaker/TrainingJobs"
	maxEventSize  = 256 << 10
	maxPageEvents = 10_000
	maxPageSize   = 1 << 20
)

type logStream struct {
	name    string
	events  []logEvent
	endless bool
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

type logEventsInput struct {
	LogGroupName, LogStreamName, NextToken string
	StartFromHead                          bool
	StartTime                              int64
}

// getLogEvents follows GetLogEvents in the API reference.
func (s *Service) getLogEvents(in logEventsInput) (any, *refusal) {
	i := slices.IndexFunc(s.streams, func(stream *logStream) bool { return stream.name == in.LogStreamName })
	if in.LogGroupName != logGroup || i < 0 {
		return nil, notFound("log stream")
	}
	events := s.streams[i].events
	head := sort.Search(len(events), func(i int) bool { return events[i].Timestamp >= in.StartTime })
	forward := in.StartFromHead
	at := len(events)
	if in.NextToken != "" {
		var direction rune
		var day int
		_, err := fmt.Sscanf(in.NextToken, "%c/%d/%d", &direction, &day, &at)
		forward = direction == 'f'
		if err != nil || day != s.day || at > len(events) || forward && !in.StartFromHead {
			return nil, &refusal{http.StatusBadRequest, "InvalidParameterException", "The specified nextToken is invalid."}
		}
	}
	start := at
	end := at
	size := 0
	fits := func(event logEvent) bool {
		size += len(event.Message)
		return end-start < maxPageEvents && size <= maxPageSize
	}
	switch {
	case in.NextToken == "" && forward:
		// The first page is empty though there is more, as the API allows any to be.
		start = head
		end = head
	case forward:
		if s.streams[i].endless {
			s.streams[i].events = append(events, logEvent{now(), "more"})
			events = s.streams[i].events
		}
		for end < len(events) && fits(events[end]) {
			end++
		}
	default:
		for start > head && fits(events[start-1]) {
			start--
		}
	}
	return object{
		"events":           events[start:end],
		"nextForwardToken": fmt.Sprintf("f/%d/%d", s.day, end), "nextBackwardToken": fmt.Sprintf("b/%d/%d", s.day, start),
	}, nil
}

// PassADay makes the tokens of GetLogEvents expire, as they do after 24 hours.
func (s *Service) PassADay() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.day++
}

// NeverCatchUp adds a line to each stream whenever it is read. The API reference warns that the paging of such a stream does not end.
func (s *Service) NeverCatchUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.streams {
		stream.endless = true
	}
}

// CountLogEvents returns how many events there are in all the streams.
func (s *Service) CountLogEvents() (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.streams {
		count += len(stream.events)
	}
	return count
}

// LowerLogRate sets the quota of GetLogEvents to that of regions such as us-west-2 and eu-west-1.
func (s *Service) LowerLogRate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rates["GetLogEvents"] = 10
}
