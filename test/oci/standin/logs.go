package standin

import (
	"crypto/rand"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

type logLine struct {
	id, message string
	time        time.Time
}

// AddLog gives a run a line of output, which may be dated in the past, as a late one is.
func (s *Server) AddLog(runID string, at time.Time, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.findRun(runID); r.Log != nil {
		r.lines = append(r.lines, logLine{id: rand.Text(), time: at.UTC().Truncate(time.Millisecond), message: strings.ToValidUTF8(message, "\uFFFD")})
	}
}

func (s *Server) routeLogs(mux *http.ServeMux) {
	s.route(mux, "SearchLogs", "POST /20190909/search", s.searchLogs)
	s.route(mux, "GetLogGroup", "GET /20200531/logGroups/{id}", func(r request) reply {
		if r.PathValue("id") != LogGroup {
			return notFound()
		}
		return ok(map[string]string{"id": LogGroup, "compartmentId": OtherCompartment, "displayName": "logs"})
	})
}

var searchQuery = regexp.MustCompile(`^SEARCH "([^/"]+)/([^/"]+)(?:/([^/"]+))?"(?: \| WHERE source = '\*([^']+)' \| SORT BY datetime ASC)?$`)

func (s *Server) searchLogs(r request) reply {
	var details struct {
		TimeStart, TimeEnd time.Time
		SearchQuery        string
		IsReturnFieldInfo  bool
	}
	if err := decodeStrictly(r.body, &details); err != nil {
		return invalid(err)
	}
	query := searchQuery.FindStringSubmatch(details.SearchQuery)
	switch window := details.TimeEnd.Sub(details.TimeStart); {
	case window <= 0 || window > 14*24*time.Hour:
		return invalid(errors.New("the search window must be up to 14 days"))
	case query == nil:
		return invalid(errors.New("the stand-in does not understand this query"))
	case query[1] != OtherCompartment || query[2] != LogGroup:
		return notFound()
	}
	var lines []logLine
	if found := s.findRun(query[4]); found != nil && found.Log != nil && found.Log.LogID == query[3] {
		lines = slices.DeleteFunc(slices.Clone(found.lines), func(l logLine) bool {
			return l.time.Before(details.TimeStart) || l.time.After(details.TimeEnd)
		})
	}
	slices.SortStableFunc(lines, func(a, b logLine) int { return a.time.Compare(b.time) })
	// A search returns 1,000 lines at most, and does not say that there are more.
	return page(r, lines[:min(len(lines), 1000)], 1000, func(lines []logLine) any {
		results := []any{}
		for _, l := range lines {
			content := map[string]any{"id": l.id, "time": l.time, "source": query[4], "data": map[string]string{"message": l.message}}
			results = append(results, map[string]any{"data": map[string]any{"datetime": l.time.UnixMilli(), "logContent": content}})
		}
		return map[string]any{"results": results, "summary": map[string]int{"resultCount": len(results)}}
	})
}
