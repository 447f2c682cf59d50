// Package standin is a loopback stand-in for the OCI services that stint uses:
// Data Science jobs, Object Storage and Logging. It enforces their documented
// signatures, limits, paging and state changes, and can really run the jobs.
package standin

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// What the stand-in's tenancy holds.
const (
	Region      = "us-ashburn-1"
	Tenancy     = "ocid1.tenancy.oc1..test"
	Compartment = "ocid1.compartment.oc1..test"
	// OtherCompartment holds the log group.
	OtherCompartment = "ocid1.compartment.oc1..other"
	Project          = "ocid1.datascienceproject.oc1.iad.test"
	Subnet           = "ocid1.subnet.oc1.iad.test"
	LogGroup         = "ocid1.loggroup.oc1.iad.test"
	Log              = "ocid1.log.oc1.iad.test"
	Namespace        = "space"
	Bucket           = "jobs"
	// DataBucket is a second bucket.
	DataBucket = "data"
)

// Options configures a Server.
type Options struct {
	// Execute runs each job on this machine, which takes Linux and root. Without
	// it a run stays ACCEPTED until the test calls [Server.SetState].
	Execute bool
	// Environments maps the conda slugs and images that exist to a folder that
	// their jobs get on PATH. A container is not isolated from this machine's files.
	Environments map[string]string
	// Entrypoint is the ENTRYPOINT of every image.
	Entrypoint []string
	// Versioning has the buckets keep old versions.
	Versioning bool

	// The rest choose a reading of what Oracle does not document.

	Mounts Mounts
	// CancelKills has a cancel kill a run's processes at once. Otherwise they get SIGTERM and two minutes.
	CancelKills bool
	Ranks       Ranks
	// NoPrincipal gives a run no resource principal of version 2.2.
	NoPrincipal bool
}

// Ranks is a way for NODE_RANK to count through a run's node groups.
type Ranks int

// The ways to count.
const (
	InOrder Ranks = iota
	LastGroupFirst
	EachGroupFromZero
)

// Server is one tenancy.
type Server struct {
	URL string
	// ConfigFile has the profiles DEFAULT, with an API key, and SESSION, with a token.
	ConfigFile string

	options Options
	dir     string
	running sync.WaitGroup

	mu       sync.Mutex
	jobs     []*job
	runs     []*run
	replies  map[string]reply
	uploads  map[string]*upload
	faults   map[string][]Fault
	calls    map[string]int
	denied   map[string]bool
	versions []version
	policy   []string
}

// Fault is a way for one request to go wrong.
type Fault struct {
	// Status refuses the request before it has any effect.
	Status int
	// LoseReply carries the request out and then cuts the connection.
	LoseReply bool
}

// Start returns a Server that stops, with its jobs, when the test ends.
func Start(tb testing.TB, options Options) *Server {
	tb.Helper()
	s := &Server{
		options: options, dir: tb.TempDir(),
		replies: map[string]reply{}, uploads: map[string]*upload{}, faults: map[string][]Fault{}, calls: map[string]int{}, denied: map[string]bool{},
	}
	err := errors.Join(os.MkdirAll(s.BucketDir(Bucket), 0o755), os.MkdirAll(s.BucketDir(DataBucket), 0o755), s.writeCredentials())
	if err != nil {
		tb.Fatal(err)
	}
	mux := http.NewServeMux()
	s.routeJobs(mux)
	s.routeObjects(mux)
	s.routeLogs(mux)
	s.routeTenancy(mux)
	server := httptest.NewServer(mux)
	s.URL = server.URL
	tb.Cleanup(func() {
		server.Close()
		s.mu.Lock()
		for _, r := range s.runs {
			r.kill()
		}
		s.mu.Unlock()
		s.running.Wait()
	})
	return s
}

// Target returns a target's settings for config.yaml, as a YAML map on one line.
func (s *Server) Target(more ...string) string {
	return fmt.Sprintf(`{backend: oci, endpoint: %q, configFile: %q, region: %s, compartment: %s, project: %s, storage: "oci://%s@%s/stint", %s}`,
		s.URL, s.ConfigFile, Region, Compartment, Project, Bucket, Namespace, strings.Join(more, ", "))
}

// BucketDir returns the folder that holds a bucket's objects.
func (s *Server) BucketDir(bucket string) string { return filepath.Join(s.dir, "buckets", bucket) }

// Inject has the next requests of an operation go wrong, one for each fault.
func (s *Server) Inject(operation string, faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[operation] = append(s.faults[operation], faults...)
}

// Deny refuses operations from now on, as OCI does when no policy allows them: it answers that there is no such thing.
// DeleteObjectVersion stands for a DeleteObject that names a version.
func (s *Server) Deny(operations ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, operation := range operations {
		s.denied[operation] = true
	}
}

// Calls returns how many requests of an operation have come, or of all for "".
func (s *Server) Calls(operation string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[operation]
}

type request struct {
	*http.Request
	body []byte
}

// reply is JSON, unless its body is bytes.
type reply struct {
	status int
	header map[string]string
	body   any
}

func ok(body any) reply { return reply{status: http.StatusOK, body: body} }

func refusal(status int, code, format string, args ...any) reply {
	return reply{status: status, body: map[string]string{"code": code, "message": fmt.Sprintf(format, args...)}}
}

func invalid(err error) reply { return refusal(http.StatusBadRequest, "InvalidParameter", "%v", err) }

func notFound() reply {
	return refusal(http.StatusNotFound, "NotAuthorizedOrNotFound", "Authorization failed or requested resource not found.")
}

func wrongState(state string) reply {
	return refusal(http.StatusConflict, "IncorrectState", "The resource is in state %s.", state)
}

// route serves an operation, with the Server locked.
func (s *Server) route(mux *http.ServeMux, operation, pattern string, handle func(request) reply) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		answer := refusal(http.StatusUnauthorized, "NotAuthenticated", "The required information to complete authentication was not provided or was incorrect.")
		lost := false
		if verify(r, body) {
			answer, lost = s.serve(operation, request{r, body}, handle)
		}
		if lost {
			panic(http.ErrAbortHandler)
		}
		answer = answer.encoded()
		w.Header().Set("Content-Length", strconv.Itoa(len(answer.body.([]byte))))
		w.Header().Set("opc-request-id", rand.Text())
		for name, value := range answer.header {
			w.Header().Set(name, value)
		}
		w.WriteHeader(answer.status)
		_, _ = w.Write(answer.body.([]byte))
	})
}

func (s *Server) serve(operation string, r request, handle func(request) reply) (answer reply, lost bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[operation]++
	s.calls[""]++
	var fault Fault
	if waiting := s.faults[operation]; len(waiting) > 0 {
		fault = waiting[0]
		s.faults[operation] = waiting[1:]
	}
	token := r.Header.Get("opc-retry-token")
	answer, repeated := s.replies[operation+token]
	switch {
	case fault.Status != 0:
		answer = refusal(fault.Status, strings.ReplaceAll(http.StatusText(fault.Status), " ", ""), "%s was refused.", operation)
	case s.denied[operation]:
		answer = notFound()
	case len(token) > 64:
		answer = invalid(errors.New("opc-retry-token is longer than 64"))
	case !repeated:
		answer = handle(r)
	}
	answer = answer.encoded()
	if token != "" && answer.status < http.StatusBadRequest {
		s.replies[operation+token] = answer
	}
	return answer, fault.LoseReply
}

func (r reply) encoded() reply {
	switch body := r.body.(type) {
	case []byte:
	case nil:
		r.body = []byte{}
	default:
		r.body, _ = json.Marshal(body)
		if r.header == nil {
			r.header = map[string]string{}
		}
		r.header["Content-Type"] = "application/json"
	}
	return r
}

func decodeStrictly(data []byte, out any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(out)
}

// page answers with the part of items that the query's limit and page select.
func page[T any](r request, items []T, maxLimit int, wrap func([]T) any) reply {
	query := r.URL.Query()
	start := 0
	limit := min(50, maxLimit)
	var err error
	if query.Has("limit") {
		if limit, err = strconv.Atoi(query.Get("limit")); err != nil || limit < 1 || limit > maxLimit {
			return invalid(fmt.Errorf("limit must be from 1 to %d", maxLimit))
		}
	}
	if query.Has("page") {
		if _, err := fmt.Sscanf(query.Get("page"), "page-%d", &start); err != nil {
			return invalid(errors.New("page is not a token from opc-next-page"))
		}
	}
	end := min(start+limit, len(items))
	answer := ok(wrap(append([]T{}, items[min(start, end):end]...)))
	if end < len(items) {
		answer.header = map[string]string{"opc-next-page": fmt.Sprint("page-", end)}
	}
	return answer
}

func bare[T any](items []T) any { return items }

func newOCID(kind string) string { return "ocid1." + kind + ".oc1.iad." + strings.ToLower(rand.Text()) }
