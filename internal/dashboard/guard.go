package dashboard

import (
	"crypto/subtle"
	"net"
	"net/http"
	"slices"
	"strings"
)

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
