// Package mirror is a site's mirror of PyPI and conda-forge, for jobs that have no network.
//
// Its paths differ from the registries' own, so a client that only swaps the host's name gets nothing. It
// fetches each package once, and keeps it under STINT_TESTBED.
package mirror

import (
	"encoding/json"
	"fmt"
	"html"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint/test/harness"
)

const (
	indexPath = "/repository/python/+simple/"
	filesPath = "/repository/blobs/"
	condaPath = "/repository/conda/"
	pypiFiles = "https://files.pythonhosted.org/packages/"
)

// tooLarge matches PyPI's PyTorch and its CUDA libraries, which take gigabytes.
var tooLarge = regexp.MustCompile(`/(torch-|triton-|nvidia_|cuda_)[^/]*$`)

// Mirror is a server that lasts as long as its test.
type Mirror struct {
	// Index stands in for https://pypi.org/simple, and Conda for https://conda.anaconda.org.
	Index, Conda string

	mu       sync.Mutex
	requests []string
}

// Start serves at an address of this machine. With a password, it refuses requests that lack it.
func Start(tb testing.TB, host, password string) *Mirror {
	tb.Helper()
	harness.Need(tb, "STINT_TESTBED")
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	harness.Check(tb, err)
	address := "http://" + listener.Addr().String()
	m := &Mirror{Index: address + strings.TrimSuffix(indexPath, "/"), Conda: address + strings.TrimSuffix(condaPath, "/")}

	routes := http.NewServeMux()
	routes.HandleFunc(indexPath+"{project}/{$}", servePage)
	routes.Handle(filesPath+"{path...}", filesOf(pypiFiles))
	routes.Handle(condaPath+"conda-forge/{path...}", filesOf("https://conda.anaconda.org/conda-forge/"))
	handler := func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); password != "" && given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			http.Error(w, "this mirror needs a password", http.StatusUnauthorized)
			return
		}
		m.mu.Lock()
		m.requests = append(m.requests, r.Method+" "+r.URL.Path)
		m.mu.Unlock()
		routes.ServeHTTP(w, r)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(handler)}}
	server.Start()
	tb.Cleanup(server.Close)
	return m
}

// Requests returns the requests so far that match a pattern, each as "GET /path". It leaves out those with a wrong password.
func (m *Mirror) Requests(pattern string) (matching []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	expression := regexp.MustCompile(pattern)
	for _, request := range m.requests {
		if expression.MatchString(request) {
			matching = append(matching, request)
		}
	}
	return matching
}

// WithPassword returns an address with credentials in it.
func WithPassword(address, user, password string) string {
	return strings.Replace(address, "://", "://"+url.UserPassword(user, password).String()+"@", 1)
}

// servePage lists a project's files as most mirrors do: in HTML (PEP 503), with relative links.
func servePage(w http.ResponseWriter, r *http.Request) {
	var listing struct {
		Files []struct {
			Filename, URL  string
			Hashes         struct{ SHA256 string }
			RequiresPython string `json:"requires-python"`
			// Yanked is false, or else true or a reason.
			Yanked any
		}
	}
	page, err := fetchPage(r.PathValue("project"))
	if err == nil {
		err = json.Unmarshal(page, &listing)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "text/html")
	fmt.Fprintln(w, "<!DOCTYPE html>")
	for _, file := range listing.Files {
		if file.Yanked != nil && file.Yanked != false {
			continue
		}
		link := "../../.." + strings.TrimPrefix(filesPath, "/repository") + strings.TrimPrefix(file.URL, pypiFiles)
		fmt.Fprintf(w, `<a href="%s#sha256=%s"`, link, file.Hashes.SHA256)
		if file.RequiresPython != "" {
			fmt.Fprintf(w, ` data-requires-python="%s"`, html.EscapeString(file.RequiresPython))
		}
		fmt.Fprintf(w, ">%s</a><br>\n", file.Filename)
	}
}

// filesOf serves the packages that lie below an address of a registry.
func filesOf(registry string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if tooLarge.MatchString(r.URL.Path) {
			http.Error(w, "no test may download this", http.StatusForbidden)
			return
		}
		file, err := fetchFile(registry + r.PathValue("path"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		http.ServeFile(w, r, file)
	}
}
