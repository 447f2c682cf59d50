//go:build e2e && linux

// Package standin plays AWS Batch, SageMaker Training, CloudWatch Logs and Service Quotas on
// loopback. It holds callers to the documented contract, and really runs each
// training job, laid out as SageMaker does. S3 requests go on to a real server.
//
// It shares no code with the driver's requests, so that it can disagree with them.
package standin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// The account that the stand-in plays.
const (
	Region  = "us-east-1"
	Account = "123456789012"
	Role    = "arn:aws:iam::" + Account + ":role/train"
)

// pageSize is small so that every listing has several pages.
const pageSize = 3

// Options sets up a Service.
type Options struct {
	// S3 is the URL of the real server, and the keys are those that it knows.
	S3, AccessKey, SecretKey string
	// Images maps the name of each image that exists to its PATH.
	Images map[string]string
}

// Request is a call that the Service received.
type Request struct {
	Operation string          `json:"operation"`
	Body      json.RawMessage `json:"body,omitempty"`
	// Path is set for S3, whose Operation is the method.
	Path   string `json:"-"`
	Status int    `json:"-"`
	// Retry, for S3, means that the SDK is repeating a request that failed.
	Retry bool `json:"-"`
}

// Fault is something that goes wrong with a call.
type Fault int

// The faults.
const (
	Throttle Fault = iota + 1
	Deny
	// LoseReply carries out the call and then cuts the connection.
	LoseReply
	// Pass lets a call through, to put a later fault in its place.
	Pass
)

// Service is one region of one account.
type Service struct {
	URL     string
	options Options
	dir     string
	s3      http.Handler
	running sync.WaitGroup

	mu       sync.Mutex
	closed   bool
	queues   []*Queue
	jobs     []*serviceJob
	streams  []*logStream
	requests []Request
	faults   map[string][]Fault
	// rates holds how many calls of an operation a second may have, and recent the times of those in the last one.
	rates  map[string]int
	recent map[string][]time.Time
	// day numbers the tokens that are valid.
	day int
	// lateSync holds back every checkpoint until its job has ended.
	lateSync      bool
	runtimeQuota  int
	bucketRegions map[string]string
}

// Start runs a Service until the test ends.
func Start(t testing.TB, options Options) *Service {
	backend, err := url.Parse(options.S3)
	if err != nil {
		t.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(backend)
			r.Out.Host = r.In.Host // it is signed
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	s := &Service{options: options, dir: t.TempDir(), s3: proxy, faults: map[string][]Fault{},
		runtimeQuota: defaultRuntimeQuota, bucketRegions: map[string]string{}}
	// From the pages of quotas of AWS Batch and of CloudWatch Logs.
	s.rates = map[string]int{"SubmitServiceJob": 5, "GetLogEvents": 25, "DescribeLogStreams": 25}
	s.recent = map[string][]time.Time{}
	server := httptest.NewServer(s)
	s.URL = server.URL
	t.Cleanup(func() {
		s.mu.Lock()
		s.closed = true
		for _, j := range s.jobs {
			if j.run != nil {
				j.run.kill()
			}
		}
		s.mu.Unlock()
		s.running.Wait()
		server.Close()
	})
	return s
}

// Inject makes the next calls of an operation meet these faults, one each.
func (s *Service) Inject(operation string, faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[operation] = append(s.faults[operation], faults...)
}

// Requests returns the calls so far of an operation, or with "" of all.
func (s *Service) Requests(operation string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool { return operation != "" && r.Operation != operation })
}

// refusal is an error of the API.
type refusal struct {
	status        int
	code, message string
}

func (r *refusal) Error() string { return r.message }

func clientError(format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, "ClientException", fmt.Sprintf(format, args...)}
}

var throttled = &refusal{http.StatusTooManyRequests, "TooManyRequestsException", "Too Many Requests"}

// handler is called with the lock held.
type handler func(body []byte) (any, *refusal)

// strict refuses a field that the operation does not have.
func strict[In any](handle func(In) (any, *refusal)) handler {
	return func(body []byte) (any, *refusal) {
		var in In
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil {
			return nil, clientError("%v", err)
		}
		return handle(in)
	}
}

func (s *Service) route(r *http.Request) (service, operation string, handle handler) {
	if name, ok := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "Logs_20140328."); ok {
		return "logs", name, map[string]handler{"DescribeLogStreams": strict(s.describeLogStreams), "GetLogEvents": strict(s.getLogEvents)}[name]
	}
	if r.Header.Get("X-Amz-Target") == "ServiceQuotasV20190624.GetServiceQuota" {
		return "servicequotas", "GetServiceQuota", strict(s.getServiceQuota)
	}
	for name, handle := range map[string]handler{
		"SubmitServiceJob": strict(s.submit), "DescribeServiceJob": strict(s.describe), "ListServiceJobs": strict(s.list),
		"TerminateServiceJob": strict(s.terminate), "UpdateServiceJob": strict(s.update), "GetJobQueueSnapshot": strict(s.snapshot),
		"DescribeJobQueues": strict(s.describeQueues), "DescribeServiceEnvironments": strict(s.describeEnvironments),
	} {
		if r.Method == http.MethodPost && r.URL.Path == "/v1/"+strings.ToLower(name) {
			return "batch", name, handle
		}
	}
	return "s3", r.Method, nil
}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	service, operation, handle := s.route(r)
	if handle == nil {
		s.mu.Lock()
		try, _, _ := strings.Cut(r.Header.Get("Amz-Sdk-Request"), ";")
		s.requests = append(s.requests, Request{Operation: operation, Path: r.URL.Path, Retry: try != "" && try != "attempt=1"})
		s.mu.Unlock()
		if !s.redirectsBucket(w, r) {
			s.s3.ServeHTTP(w, r)
		}
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	authorization := r.Header.Get("Authorization")
	signed := strings.Contains(authorization, "Credential="+s.options.AccessKey+"/") && strings.Contains(authorization, "/"+Region+"/"+service+"/aws4_request")
	reply, refused, fault := s.call(service, operation, body, signed, handle)
	if fault == LoseReply {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	if service == "batch" {
		w.Header().Set("Content-Type", "application/json")
	}
	if refused != nil {
		w.Header().Set("X-Amzn-Errortype", refused.code)
		w.WriteHeader(refused.status)
		reply, _ = json.Marshal(map[string]string{"__type": refused.code, "message": refused.message})
	}
	_, _ = w.Write(reply)
}

func (s *Service) call(service, operation string, body []byte, signed bool, handle handler) (reply []byte, refused *refusal, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if faults := s.faults[operation]; len(faults) > 0 {
		fault = faults[0]
		s.faults[operation] = faults[1:]
	}
	if (fault == 0 || fault == Pass) && !s.withinRate(operation) {
		fault = Throttle
	}
	switch {
	case !signed:
		refused = &refusal{http.StatusForbidden, "UnrecognizedClientException", "The security token included in the request is invalid."}
	case fault == Throttle && service == "logs":
		refused = &refusal{http.StatusBadRequest, "ThrottlingException", "Rate exceeded"}
	case fault == Throttle:
		refused = throttled
	case fault == Deny:
		refused = &refusal{http.StatusForbidden, "AccessDeniedException", fmt.Sprintf("User: test is not authorized to perform: %s:%s", service, operation)}
	case service == "batch" && len(body) > 30<<10:
		refused = clientError("Request size exceeds 30 KiB")
	default:
		var value any
		value, refused = handle(body)
		reply, _ = json.Marshal(value)
	}
	request := Request{Operation: operation, Body: body, Status: http.StatusOK}
	if refused != nil {
		request.Status = refused.status
	}
	s.requests = append(s.requests, request)
	return reply, refused, fault
}

func (s *Service) withinRate(operation string) bool {
	rate, limited := s.rates[operation]
	s.recent[operation] = slices.DeleteFunc(s.recent[operation], func(t time.Time) bool { return time.Since(t) > time.Second })
	if limited && len(s.recent[operation]) >= rate {
		return false
	}
	s.recent[operation] = append(s.recent[operation], time.Now())
	return true
}

// page cuts a listing after the item that token names. Its token for the next page is "" at the end.
func page[T any](items []T, key func(T) string, token string, most *int, limit int) ([]T, string, *refusal) {
	size := pageSize
	if most != nil {
		if *most < 1 || *most > limit {
			return nil, "", clientError("the page size must be between 1 and %d", limit)
		}
		size = min(size, *most)
	}
	if token != "" {
		i := slices.IndexFunc(items, func(item T) bool { return "after:"+key(item) == token })
		if i < 0 {
			return nil, "", clientError("Invalid nextToken")
		}
		items = items[i+1:]
	}
	if len(items) <= size {
		return items, "", nil
	}
	return items[:size], "after:" + key(items[size-1]), nil
}

// object is a JSON reply.
type object = map[string]any

func withToken(reply object, token string) object {
	if token != "" {
		reply["nextToken"] = token
	}
	return reply
}

func now() int64 { return time.Now().UnixMilli() }
