package oci

import (
	"cmp"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"log/slog"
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

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/textfile"
	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
)

var authMethods = []string{"api_key", "security_token", "instance_principal", "resource_principal"}

// services are the SDK's clients for one target.
type services struct {
	science datascience.DataScienceClient
	objects ocistore.Client
	search  loggingsearch.LogSearchClient
	logging logging.LoggingManagementClient
	region  string
	auth    string
	caller  ocistore.Caller
}

func newServices(set settings, logger *slog.Logger) (*services, error) {
	s := &services{auth: cmp.Or(set.Auth, os.Getenv("OCI_CLI_AUTH"), "api_key")}
	s.caller = ocistore.Caller{Logger: logger, CredentialsFix: s.credentialsFix()}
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
		for _, client := range []interface{ SetRegion(string) }{&s.science, &s.search, &s.logging} {
			client.SetRegion(set.Region)
		}
	}
	// The SDK's own HTTP client times out after a minute, which is too short for an upload.
	transport := ocistore.NewTransport()
	transport.TLSClientConfig, err = common.GetTLSConfigTemplateForTransport().NewOrDefault()
	if err != nil {
		return nil, fmt.Errorf("reading OCI's TLS settings: %w", err)
	}
	for _, client := range []*common.BaseClient{&s.science.BaseClient, &s.search.BaseClient, &s.logging.BaseClient} {
		client.HTTPClient = &http.Client{Transport: transport}
		client.Host = cmp.Or(strings.TrimSuffix(set.Endpoint, "/"), client.Host)
		// The SDK retries neither a lost reply nor an upload, so stint does all the retrying.
		client.Configuration.RetryPolicy = new(common.NoRetryPolicy())
		client.Configuration.CircuitBreaker = nil
	}
	s.objects = ocistore.Client{Caller: s.caller, Endpoint: objectsEndpoint(set.Endpoint, s.region), HTTP: &http.Client{Transport: transport}}
	s.objects.Key = func() (string, *rsa.PrivateKey, error) {
		id, idErr := provider.KeyID()
		key, keyErr := provider.PrivateRSAKey()
		return id, key, cmp.Or(idErr, keyErr)
	}
	return s, nil
}

// objectsEndpoint returns the URL of Object Storage, or "" if neither a target's endpoint nor its region is known.
func objectsEndpoint(endpoint, region string) string {
	if endpoint != "" || region == "" {
		return strings.TrimSuffix(endpoint, "/")
	}
	return common.StringToRegion(region).EndpointForTemplate("objectstorage", "https://objectstorage.{region}.{secondLevelDomain}")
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

func (s *services) makeClients(provider common.ConfigurationProvider) error {
	var errs [3]error
	s.science, errs[0] = datascience.NewDataScienceClientWithConfigurationProvider(provider)
	s.search, errs[1] = loggingsearch.NewLogSearchClientWithConfigurationProvider(provider)
	s.logging, errs[2] = logging.NewLoggingManagementClientWithConfigurationProvider(provider)
	return cmp.Or(errs[:]...)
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

// science is the client of Data Science, whose methods name the operations.
type science = datascience.DataScienceClient

// callScience connects to Data Science and makes a request of it.
func callScience[Request, Response any](ctx context.Context, d *cloudDriver, operation string, method func(science, context.Context, Request) (Response, error), request Request) (response Response, err error) {
	api, err := d.connect()
	if err != nil {
		return response, err
	}
	return ocistore.Repeat(ctx, api.caller, operation, func() (Response, error) { return method(api.science, ctx, request) })
}

// retryOnConflict repeats a request that OCI refuses because a job or run is changing state.
func retryOnConflict(ctx context.Context, send func() error) error {
	// The pauses add up to about two minutes.
	return backoff.Retry(ctx, 11, 120*time.Millisecond, func() (bool, error) {
		err := send()
		return errors.Is(err, job.ErrState), err
	})
}
