package s3

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/awsapi"
	"github.com/stintml/stint/job"
)

func (o Options) credentialsFix() string {
	if !o.Remote {
		return "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws configure`"
	}
	return "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the job a role. A job on another machine " +
		"cannot read your profile: write `aws configure export-credentials --format env-no-export` to a file, and pass that with --secret-file"
}

// connect returns the SDK's client, once it has credentials. The first call reads the AWS configuration.
func (s *Store) connect(ctx context.Context) (*s3.Client, error) {
	client, err := s.loadClient(ctx)
	if err != nil {
		return nil, job.Errorf(job.ErrInvalid, "reading the AWS configuration for %s: %w", s.URI(""), err)
	}
	_, err = client.Options().Credentials.Retrieve(ctx)
	return client, err
}

func (s *Store) loadClient(ctx context.Context) (*s3.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		return s.client, nil
	}
	cfg, err := loadConfig(ctx, s.opts)
	if err != nil {
		return nil, err
	}
	if s.opts.Config == nil {
		cfg.Credentials = awsapi.Credentials{CredentialsProvider: cfg.Credentials, Fix: s.opts.credentialsFix()}
	}
	s.client = s3.NewFromConfig(cfg, s.configure)
	return s.client, nil
}

// configure turns off what only Amazon's own S3 is sure to understand, and sets the timeouts.
func (s *Store) configure(o *s3.Options) {
	if s.opts.Endpoint != "" {
		o.BaseEndpoint = &s.opts.Endpoint
	}
	o.UsePathStyle = o.BaseEndpoint != nil
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	o.ContinueHeaderThresholdBytes = -1
	o.Retryer = awsapi.NewRetryer(nil)
	if client, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
		client = client.WithDialerOptions(func(d *net.Dialer) { d.Timeout = 10 * time.Second })
		o.HTTPClient = client.WithTransportOptions(func(t *http.Transport) {
			t.ResponseHeaderTimeout = time.Minute
			t.IdleConnTimeout = 15 * time.Second
			t.MaxIdleConnsPerHost = storage.ParallelInBucket
			t.TLSClientConfig.InsecureSkipVerify = s.opts.SkipVerify
		})
	}
}

// loadConfig asks the SDK. That reads only this process's environment, so what opts.Getenv sets is passed to it as options.
func loadConfig(ctx context.Context, opts Options) (aws.Config, error) {
	if opts.Config != nil {
		return *opts.Config, nil
	}
	env := jobEnv(opts.Getenv)
	cfg, err := config.LoadDefaultConfig(ctx, env.setOptions, config.WithLogger(logging.Nop{}), config.WithDefaultRegion("us-east-1"),
		config.WithRegion(cmp.Or(opts.Region, env("AWS_REGION"), env("AWS_DEFAULT_REGION"))))
	if err != nil {
		return cfg, err
	}
	provider, err := env.credentials(cfg)
	if provider != nil {
		cfg.Credentials = aws.NewCredentialsCache(provider)
	}
	return cfg, err
}

// jobEnv is the environment of a job: this process's, with the job's own variables and secrets on top.
type jobEnv func(name string) string

// own returns a variable's value, unless the SDK finds the same in this process's environment.
func (env jobEnv) own(name string) string {
	if value := env(name); value != os.Getenv(name) {
		return value
	}
	return ""
}

func (env jobEnv) setOptions(o *config.LoadOptions) error {
	if env("AWS_ACCESS_KEY_ID") == "" {
		o.SharedConfigProfile = env.own("AWS_PROFILE")
		if env("AWS_PROFILE") == "" {
			o.SharedConfigProfile = env.own("AWS_DEFAULT_PROFILE")
		}
	}
	if home := env.own("HOME"); home != "" {
		// A later file overrides an earlier one.
		o.SharedConfigFiles = []string{cmp.Or(env("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename())}
		o.SharedCredentialsFiles = []string{cmp.Or(env("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename())}
		if env("AWS_CONFIG_FILE") == "" {
			o.SharedConfigFiles = append(o.SharedConfigFiles, filepath.Join(home, ".aws", "config"))
		}
		if env("AWS_SHARED_CREDENTIALS_FILE") == "" {
			o.SharedCredentialsFiles = append(o.SharedCredentialsFiles, filepath.Join(home, ".aws", "credentials"))
		}
	}
	if file := env.own("AWS_CONFIG_FILE"); file != "" {
		o.SharedConfigFiles = []string{file}
	}
	if file := env.own("AWS_SHARED_CREDENTIALS_FILE"); file != "" {
		o.SharedCredentialsFiles = []string{file}
	}
	o.EC2IMDSEndpoint = env.own("AWS_EC2_METADATA_SERVICE_ENDPOINT")
	if strings.EqualFold(env("AWS_EC2_METADATA_DISABLED"), "true") {
		o.EC2IMDSClientEnableState = imds.ClientDisabled
	}
	if file := env.own("AWS_CA_BUNDLE"); file != "" {
		bundle, err := os.ReadFile(file)
		o.CustomCABundle = bytes.NewReader(bundle)
		return err
	}
	return nil
}

// credentials returns nil if the SDK's own choice is also the job's.
func (env jobEnv) credentials(cfg aws.Config) (aws.CredentialsProvider, error) {
	if id := env("AWS_ACCESS_KEY_ID"); id != "" {
		return credentials.NewStaticCredentialsProvider(id, env("AWS_SECRET_ACCESS_KEY"), env("AWS_SESSION_TOKEN")), nil
	}
	if file := env("AWS_WEB_IDENTITY_TOKEN_FILE"); file != "" && cmp.Or(env.own("AWS_WEB_IDENTITY_TOKEN_FILE"), env.own("AWS_ROLE_ARN")) != "" {
		client := sts.NewFromConfig(cfg, func(o *sts.Options) {
			if endpoint := cmp.Or(env("AWS_ENDPOINT_URL_STS"), env("AWS_ENDPOINT_URL")); endpoint != "" {
				o.BaseEndpoint = &endpoint
			}
		})
		return stscreds.NewWebIdentityRoleProvider(client, env("AWS_ROLE_ARN"), stscreds.IdentityTokenFile(file),
			func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = env("AWS_ROLE_SESSION_NAME") }), nil
	}
	endpoint := env.own("AWS_CONTAINER_CREDENTIALS_FULL_URI")
	if endpoint == "" {
		return nil, nil
	}
	if !safeForToken(endpoint) {
		return nil, fmt.Errorf("the container's credentials endpoint %q is neither https nor on this machine", endpoint)
	}
	return endpointcreds.New(endpoint, func(o *endpointcreds.Options) {
		o.AuthorizationTokenProvider = endpointcreds.TokenProviderFunc(env.containerToken)
	}), nil
}

func (env jobEnv) containerToken() (string, error) {
	if file := env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"); file != "" {
		token, err := os.ReadFile(file)
		return strings.TrimSpace(string(token)), err
	}
	return env("AWS_CONTAINER_AUTHORIZATION_TOKEN"), nil
}

// safeForToken reports whether a token that is sent to endpoint stays off the network or is encrypted.
// The addresses are those of the credential agents of ECS and EKS.
func safeForToken(endpoint string) bool {
	u, err := url.Parse(endpoint)
	if err != nil {
		return false
	}
	agents := []string{"localhost", "169.254.170.2", "169.254.170.23", "fd00:ec2::23"}
	ip, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || ip.IsLoopback() || slices.Contains(agents, u.Hostname())
}

// request calls send, which makes one request about key. The SDK does not follow a
// bucket to its region, so if the service names another, send is called again for that one.
func request[Reply any](ctx context.Context, s *Store, key string, send func(*s3.Client) (*Reply, error)) (*Reply, error) {
	client, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := send(client)
	_, header := awsapi.Response(err)
	if region := header.Get("X-Amz-Bucket-Region"); region != "" && region != client.Options().Region {
		client = s3.New(client.Options(), func(o *s3.Options) { o.Region = region })
		s.mu.Lock()
		s.client = client
		s.mu.Unlock()
		reply, err = send(client)
	}
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return reply, awsapi.Translate(err, "s3://"+s.bucket+"/"+key)
}
