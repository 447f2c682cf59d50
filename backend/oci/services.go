package oci

import (
	"cmp"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/common/auth"
	"github.com/oracle/oci-go-sdk/v65/datascience"
	"github.com/oracle/oci-go-sdk/v65/logging"
	"github.com/oracle/oci-go-sdk/v65/loggingsearch"
	"github.com/oracle/oci-go-sdk/v65/objectstorage"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/job"
)

var authMethods = []string{"api_key", "security_token", "instance_principal", "resource_principal"}

// services are the SDK's clients for one target.
type services struct {
	science datascience.DataScienceClient
	objects objectstorage.ObjectStorageClient
	search  loggingsearch.LogSearchClient
	logging logging.LoggingManagementClient
	region  string
	auth    string
	logger  *slog.Logger
}

func newServices(set settings, logger *slog.Logger) (*services, error) {
	s := &services{auth: cmp.Or(set.Auth, os.Getenv("OCI_CLI_AUTH"), "api_key"), logger: logger}
	provider, err := credentials(set, s.auth)
	if err == nil {
		err = s.makeClients(provider)
	}
	if err != nil {
		// The SDK wraps its cause in several layers of the same words, and adds links on further lines.
		cause, _, _ := strings.Cut(err.Error(), "\n")
		layers := strings.Split(cause, "due to: ")
		return nil, job.Errorf(job.ErrForbidden, "cannot read OCI credentials (%s): %s; %s", s.auth, layers[len(layers)-1], s.credentialsFix())
	}
	s.region, _ = provider.Region() // the clients have checked it
	if set.Region != "" {
		s.region = set.Region
		for _, client := range []interface{ SetRegion(string) }{&s.science, &s.objects, &s.search, &s.logging} {
			client.SetRegion(set.Region)
		}
	}
	// The SDK's own client gives a whole upload one minute.
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = time.Minute
	transport.MaxIdleConnsPerHost = parallel.Limit
	transport.DisableCompression = true
	transport.TLSClientConfig, err = common.GetTLSConfigTemplateForTransport().NewOrDefault()
	if err != nil {
		return nil, fmt.Errorf("reading OCI's TLS settings: %w", err)
	}
	for _, client := range []*common.BaseClient{&s.science.BaseClient, &s.objects.BaseClient, &s.search.BaseClient, &s.logging.BaseClient} {
		client.HTTPClient = &http.Client{Transport: transport}
		client.Host = cmp.Or(strings.TrimSuffix(set.Endpoint, "/"), client.Host)
		// The SDK repeats neither a lost reply nor an upload, so call does all the repeating.
		client.Configuration.RetryPolicy, client.Configuration.CircuitBreaker = new(common.NoRetryPolicy()), nil
	}
	return s, nil
}

func credentials(set settings, method string) (common.ConfigurationProvider, error) {
	file := textfile.ExpandHome(cmp.Or(set.ConfigFile, os.Getenv("OCI_CLI_CONFIG_FILE"), os.Getenv("OCI_CONFIG_FILE"), "~/.oci/config"))
	profile := cmp.Or(set.Profile, os.Getenv("OCI_CLI_PROFILE"), "DEFAULT")
	switch method {
	case "api_key":
		provider, err := common.ConfigurationProviderFromFileWithProfile(file, profile, "")
		if err != nil {
			return nil, err
		}
		return cachedKey{provider, sync.OnceValues(provider.PrivateRSAKey)}, nil
	case "security_token":
		return common.ConfigurationProviderForSessionTokenWithProfile(file, profile, "")
	case "instance_principal":
		return auth.InstancePrincipalConfigurationProvider()
	case "resource_principal":
		return auth.ResourcePrincipalConfigurationProvider()
	}
	return nil, fmt.Errorf("stint knows only %s", strings.Join(authMethods, ", "))
}

// cachedKey saves the SDK from reading and parsing the key for every request.
type cachedKey struct {
	common.ConfigurationProvider
	key func() (*rsa.PrivateKey, error)
}

func (c cachedKey) PrivateRSAKey() (*rsa.PrivateKey, error) { return c.key() }

func (s *services) makeClients(provider common.ConfigurationProvider) (err error) {
	s.science, err = datascience.NewDataScienceClientWithConfigurationProvider(provider)
	if err != nil {
		return err
	}
	s.objects, err = objectstorage.NewObjectStorageClientWithConfigurationProvider(provider)
	if err != nil {
		return err
	}
	s.search, err = loggingsearch.NewLogSearchClientWithConfigurationProvider(provider)
	if err != nil {
		return err
	}
	s.logging, err = logging.NewLoggingManagementClientWithConfigurationProvider(provider)
	return err
}

func (s *services) credentialsFix() string {
	switch s.auth {
	case "api_key":
		return "run `oci setup config`, or set the target's auth, configFile and profile"
	case "security_token":
		return "run `oci session authenticate`"
	}
	return "this way to authenticate works only inside OCI, in a dynamic group: elsewhere set the target's auth to api_key"
}

// serviceError is a refusal in OCI's own words.
type serviceError struct {
	operation     string
	status        int
	code, message string
}

func (e *serviceError) Error() string {
	return fmt.Sprintf("OCI %s: %s (%d %s)", e.operation, e.message, e.status, e.code)
}

func (e *serviceError) Unwrap() error {
	switch {
	case e.status == http.StatusTooManyRequests || e.status >= 500 && e.status != http.StatusNotImplemented:
		return job.ErrUnavailable
	case e.status == http.StatusUnauthorized || e.status == http.StatusForbidden:
		return job.ErrForbidden
	case e.status == http.StatusNotFound && e.code != "BucketNotFound" && e.code != "NamespaceNotFound":
		return job.ErrNotFound
	case e.status == http.StatusConflict:
		return job.ErrState
	case e.status == http.StatusPreconditionFailed:
		return job.ErrExists
	}
	return job.ErrInvalid
}

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*serviceError](err)
	return ok && refusal.status == status
}

// call makes a request, and makes it again while OCI throttles or its reply is lost.
// Whatever a request creates must therefore carry a retry token.
func call[Request, Response any](ctx context.Context, s *services, operation string, send func(context.Context, Request) (Response, error), request Request) (Response, error) {
	return repeat(ctx, s, operation, func() (Response, error) { return send(ctx, request) })
}

// repeat is [call] for a request whose body must be made anew each time.
func repeat[Response any](ctx context.Context, s *services, operation string, send func() (Response, error)) (Response, error) {
	busy := backoff.Outage{Patience: time.Minute}
	unreachable := backoff.Outage{Patience: 5 * time.Second}
	for {
		response, err := send()
		if err == nil {
			s.logger.DebugContext(ctx, "oci request", "operation", operation)
			return response, nil
		}
		outage := &busy
		if refusal, ok := common.IsServiceError(err); ok {
			err = &serviceError{operation, refusal.GetHTTPStatusCode(), refusal.GetCode(), refusal.GetMessage()}
			if hasStatus(err, http.StatusUnauthorized) {
				err = fmt.Errorf("%w; %s", err, s.credentialsFix())
			}
		} else if _, ok := errors.AsType[net.Error](err); ok || errors.Is(err, io.ErrUnexpectedEOF) {
			outage = &unreachable
			err = job.Errorf(job.ErrUnavailable, "OCI %s: %w", operation, err)
		} else {
			err = fmt.Errorf("OCI %s: %w", operation, err)
		}
		s.logger.DebugContext(ctx, "oci request", "operation", operation, "error", err)
		if err := outage.Endure(ctx, err); err != nil {
			return response, err
		}
	}
}

// whenSettled repeats a request while a job or run is in a passing state that does not allow it.
func whenSettled(ctx context.Context, send func() error) error {
	outage := backoff.Outage{Patience: 2 * time.Minute}
	for {
		err := send()
		if !errors.Is(err, job.ErrState) {
			return err
		}
		if outage.Endure(ctx, job.ErrUnavailable) != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

func unlessNotFound(err error) error {
	if errors.Is(err, job.ErrNotFound) {
		return nil
	}
	return err
}
