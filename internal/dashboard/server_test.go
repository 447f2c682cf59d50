package dashboard

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// listing is a driver that lists one job, once it may.
type listing struct {
	driver.Driver
	may <-chan struct{}
}

func (listing) Capabilities() driver.Capabilities { return driver.Capabilities{} }

func (d listing) List(context.Context, job.Filter) ([]job.Status, error) {
	<-d.may
	return []job.Status{{ID: "listed"}}, nil
}

func newTestServer(t *testing.T, targets map[string]chan struct{}) func(method, url string, header ...string) *httptest.ResponseRecorder {
	var backends []driver.Backend
	for name, may := range targets {
		backends = append(backends, driver.Backend{
			Name: name, Implicit: true, Settings: func() any { return &struct{}{} },
			Open: func(driver.Target) (driver.Driver, error) { return listing{may: may}, nil },
		})
	}
	client, err := stint.New(stint.Options{Home: t.TempDir(), Backends: backends})
	if err != nil {
		t.Fatal(err)
	}
	s := New(client, "")
	return func(method, url string, header ...string) *httptest.ResponseRecorder {
		request := httptest.NewRequest(method, strings.ReplaceAll(url, "TOKEN", s.token), nil)
		for i := 0; i < len(header); i += 2 {
			request.Header.Set(header[i], strings.ReplaceAll(header[i+1], "TOKEN", s.token))
		}
		response := httptest.NewRecorder()
		s.guard(s.routes()).ServeHTTP(response, request)
		return response
	}
}

const here = "http://127.0.0.1:7846"

func TestOnlyTheUsersOwnBrowserGetsIn(t *testing.T) {
	send := newTestServer(t, map[string]chan struct{}{"local": nil})
	const cookie = "stint-token-7846=TOKEN"
	for _, c := range []struct {
		want        int
		method, url string
		header      []string
	}{
		{http.StatusOK, "GET", here + "/api/targets", []string{"Cookie", cookie}},
		{http.StatusOK, "GET", "http://localhost:9000/api/targets", []string{"Authorization", "Bearer TOKEN"}},
		{http.StatusSeeOther, "GET", here + "/?token=TOKEN", nil},
		{http.StatusUnauthorized, "GET", here + "/", nil},
		{http.StatusUnauthorized, "GET", here + "/static/main.js", nil},
		{http.StatusUnauthorized, "GET", here + "/api/targets?token=guess", []string{"Cookie", "stint-token-7846="}},
		{http.StatusUnauthorized, "POST", here + "/api/targets/local/jobs/x/cancel", nil},
		{http.StatusForbidden, "GET", "http://rebound.example:7846/api/targets", []string{"Cookie", cookie}},
		{http.StatusForbidden, "POST", here + "/api/targets/local/jobs/x/cancel", []string{"Cookie", cookie, "Origin", "http://127.0.0.1:8888"}},
		{http.StatusForbidden, "GET", here + "/api/targets", []string{"Cookie", cookie, "Sec-Fetch-Site", "same-site"}},
	} {
		if got := send(c.method, c.url, c.header...); got.Code != c.want {
			t.Errorf("%s %s %v: got %d, want %d", c.method, c.url, c.header, got.Code, c.want)
		}
	}
	if to := send("GET", here+"//elsewhere.example/?token=TOKEN&q=x").Header().Get("Location"); to != "/elsewhere.example/?q=x" {
		t.Errorf("logging in leads to %s", to)
	}
}

func TestASlowTargetHoldsUpNothing(t *testing.T) {
	quick := make(chan struct{})
	slow := make(chan struct{})
	close(quick)
	send := newTestServer(t, map[string]chan struct{}{"local": quick, "slow": slow})
	list := func(target string) string {
		return send("GET", here+"/api/targets/"+target+"/jobs?token=TOKEN").Body.String()
	}
	if got := list("slow"); !strings.Contains(got, `"pending":true`) {
		t.Errorf("the slow target answered %s", got)
	}
	if got := list("local"); !strings.Contains(got, "listed") {
		t.Errorf("the quick target answered %s", got)
	}
	close(slow)
	if got := list("slow"); !strings.Contains(got, "listed") {
		t.Errorf("in the end the slow target answered %s", got)
	}
}

func FuzzAnyCurveCanBeDrawn(f *testing.F) {
	for _, y := range [][2]float64{{0, 0}, {5, 5}, {-3, 2}, {1e-12, 2e-12}, {1, math.MaxFloat64}, {-math.MaxFloat64, -math.MaxFloat64}, {1e9, 1e9 + 1}} {
		f.Add(0.0, y[0], 1.0, y[1])
	}
	f.Fuzz(func(t *testing.T, x0, y0, x1, y1 float64) {
		if _, err := json.Marshal([]float64{x0, y0, x1, y1}); err != nil {
			t.Skip("a curve is stored as JSON")
		}
		c := &chart{}
		for _, point := range [][2]float64{{x0, y0}, {x1, y1}} {
			c.add("line", point[0], point[1])
			if err := c.draw(); err != nil || !strings.Contains(c.SVG, "<path") || strings.Contains(c.SVG, "NaN") {
				t.Errorf("%v\n%.300s", err, c.SVG)
			}
			if _, err := json.Marshal(c); err != nil || c.Span.From >= c.Span.To {
				t.Errorf("the axis is %+v (%v)", c.Span, err)
			}
		}
	})
}

func FuzzASearchFindsEachLine(f *testing.F) {
	f.Add("one\nT", "wo\r\n\ntwo", "tw")
	f.Fuzz(func(t *testing.T, first, second, text string) {
		text = strings.ToLower(text)
		want := 0
		for line := range strings.Lines(first + second + "\n") {
			if strings.Contains(strings.ToLower(line), text) {
				want++
			}
		}
		found := matches{text: []byte(text)}
		for _, piece := range []string{first, second, "\n"} {
			_, _ = found.Write([]byte(piece))
		}
		if found.Total != want {
			t.Errorf("found %d lines, want %d", found.Total, want)
		}
	})
}
