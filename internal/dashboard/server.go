// Package dashboard serves `stint ui`: a few static files, and the JSON that they read.
package dashboard

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

//go:embed static
var static embed.FS

// Server is the dashboard of one Client.
type Server struct {
	client *stint.Client
	// only, when set, is the one target to show.
	only    string
	token   string
	answers answers
}

// New returns a Server with a fresh token. With only set it shows that target alone.
func New(client *stint.Client, only string) *Server {
	return &Server{client: client, only: only, token: rand.Text(), answers: answers{pending: map[string]chan answer{}}}
}

// URL returns the address to open in a browser.
func (s *Server) URL(listening net.Addr) string {
	return "http://" + listening.String() + "/?token=" + s.token
}

// Serve answers requests until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           s.guard(s.routes()),
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for _, page := range []string{"/{$}", "/jobs/{target}/{id}", "/capacity"} {
		mux.HandleFunc("GET "+page, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, static, "static/page.html") })
	}
	mux.Handle("GET /static/", http.FileServerFS(static))

	mux.Handle("GET /api/targets", reply(s.targets))
	mux.Handle("GET /api/targets/{target}/jobs", s.perTarget(listJobs))
	mux.Handle("GET /api/targets/{target}/queues", s.perTarget(queues))
	mux.Handle("GET /api/targets/{target}/nodes", s.perTarget(nodes))

	const one = "/api/targets/{target}/jobs/{id}"
	mux.Handle("GET "+one, s.perJob(details))
	mux.Handle("GET "+one+"/charts", s.perJob(charts))
	mux.Handle("GET "+one+"/files", s.perJob(listFiles))
	mux.Handle("GET "+one+"/search", s.perJob(searchLog))
	mux.Handle("GET "+one+"/log", s.streamPerJob(streamLog))
	mux.Handle("GET "+one+"/file", s.streamPerJob(download))
	mux.Handle("POST "+one+"/cancel", s.perJob(cancelJob))
	mux.Handle("POST "+one+"/retry", s.perJob(retryJob))
	return mux
}

// reply is a handler that answers with JSON.
type reply func(*http.Request) (any, error)

func (f reply) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	value, err := f(r)
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // the browser may have gone
}

func fail(w http.ResponseWriter, err error) {
	code := http.StatusBadGateway
	switch {
	case errors.Is(err, job.ErrNotFound):
		code = http.StatusNotFound
	case errors.Is(err, job.ErrInvalid):
		code = http.StatusBadRequest
	case errors.Is(err, job.ErrState):
		code = http.StatusConflict
	case errors.Is(err, job.ErrUnsupported):
		code = http.StatusNotImplemented
	}
	http.Error(w, err.Error(), code)
}

func (s *Server) on(r *http.Request) *stint.Client {
	return s.client.On(r.PathValue("target"), r.URL.Query().Get("namespace"))
}

func (s *Server) find(r *http.Request) (*stint.Job, error) {
	return s.on(r).FindOnly(r.Context(), r.PathValue("id"))
}

func (s *Server) perJob(answer func(*http.Request, *stint.Job) (any, error)) reply {
	return func(r *http.Request) (any, error) {
		j, err := s.find(r)
		if err != nil {
			return nil, err
		}
		return answer(r, j)
	}
}

// streamPerJob is perJob for a handler that writes its own response.
func (s *Server) streamPerJob(send func(http.ResponseWriter, *http.Request, *stint.Job) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		j, err := s.find(r)
		if err == nil {
			err = send(w, r, j)
		}
		if err != nil {
			fail(w, err)
		}
	}
}

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

// guard lets in only the user's own browser: other users of the machine lack
// the token, and other sites fail the checks on Host and Origin.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")

		// Any port will do, since the user may come through `ssh -L`.
		host, port, err := net.SplitHostPort(r.Host)
		if err != nil || !slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, host) {
			http.Error(w, "the dashboard answers only as 127.0.0.1 or localhost", http.StatusForbidden)
			return
		}
		if fromAnotherSite(r) {
			http.Error(w, "the dashboard does not answer other sites", http.StatusForbidden)
			return
		}
		// Cookies are not kept apart by port, so the name does that.
		cookieName := "stint-token-" + port
		query := r.URL.Query()
		if s.isToken(query.Get("token")) && r.Method == http.MethodGet {
			http.SetCookie(w, &http.Cookie{Name: cookieName, Value: s.token, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
			if !strings.HasPrefix(r.URL.Path, "/api/") {
				query.Del("token") // so that it is in no bookmark or history
				http.Redirect(w, r, strings.TrimSuffix("/"+strings.TrimLeft(r.URL.EscapedPath(), "/")+"?"+query.Encode(), "?"), http.StatusSeeOther)
				return
			}
		} else if !s.hasToken(r, cookieName) {
			http.Error(w, "this needs the token: open the address that `stint ui` printed", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Server) hasToken(r *http.Request, cookieName string) bool {
	if cookie, err := r.Cookie(cookieName); err == nil && s.isToken(cookie.Value) {
		return true
	}
	return s.isToken(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}

func fromAnotherSite(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host {
		return true
	}
	// A page that loads data as an image or a script sends no Origin.
	site := r.Header.Get("Sec-Fetch-Site")
	return strings.HasPrefix(r.URL.Path, "/api/") && site != "" && site != "same-origin" && site != "none"
}

func (s *Server) isToken(text string) bool {
	return subtle.ConstantTimeCompare([]byte(text), []byte(s.token)) == 1
}
