package s3

import (
	"cmp"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const (
	containerEndpoint = "http://169.254.170.2"
	instanceEndpoint  = "http://169.254.169.254"
	sourceTimeout     = 5 * time.Second
	// expiryWindow has keys renewed before a request that is under way could outlive them.
	expiryWindow = 2 * time.Minute
)

// environment finds credentials where the AWS SDKs do inside a container or on an instance.
type environment struct {
	getenv func(string) string
	region string
}

func defaultCredentials(getenv func(string) string, region string) aws.CredentialsProvider {
	return aws.NewCredentialsCache(environment{getenv, region}, func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = expiryWindow })
}

// issuedKeys is the same in the replies of STS, a container's endpoint and an instance's.
type issuedKeys struct {
	AccessKeyID     string `json:"AccessKeyId" xml:"AccessKeyId"`
	SecretAccessKey string
	Token           string `xml:"SessionToken"`
	Expiration      time.Time
}

// Retrieve implements [aws.CredentialsProvider].
func (e environment) Retrieve(ctx context.Context) (aws.Credentials, error) {
	keys := issuedKeys{AccessKeyID: e.getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: e.getenv("AWS_SECRET_ACCESS_KEY"), Token: e.getenv("AWS_SESSION_TOKEN")}
	var err error
	switch {
	case keys.AccessKeyID != "":
	case e.getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		keys, err = e.webIdentity(ctx)
	case e.getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") != "" || e.getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		keys, err = e.container(ctx)
	case strings.EqualFold(e.getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		err = errors.New("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the job a role")
	default:
		if keys, err = e.instance(ctx); err != nil {
			err = fmt.Errorf("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the job a role (the instance has none: %w)", err)
		}
	}
	if err == nil && (keys.AccessKeyID == "" || keys.SecretAccessKey == "") {
		err = errors.New("an access key needs both its ID and its secret")
	}
	return aws.Credentials{
		AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.Token,
		CanExpire: !keys.Expiration.IsZero(), Expires: keys.Expiration,
	}, err
}

func (e environment) webIdentity(ctx context.Context) (issuedKeys, error) {
	token, err := os.ReadFile(e.getenv("AWS_WEB_IDENTITY_TOKEN_FILE"))
	if err != nil {
		return issuedKeys{}, err
	}
	form := url.Values{
		"Action": {"AssumeRoleWithWebIdentity"}, "Version": {"2011-06-15"},
		"RoleArn":          {e.getenv("AWS_ROLE_ARN")},
		"RoleSessionName":  {cmp.Or(e.getenv("AWS_ROLE_SESSION_NAME"), "stint")},
		"WebIdentityToken": {strings.TrimSpace(string(token))},
	}
	endpoint := cmp.Or(e.getenv("AWS_ENDPOINT_URL_STS"), e.getenv("AWS_ENDPOINT_URL"), "https://sts."+e.region+"."+domain(e.region))
	body, err := fetch(ctx, httpClient(), http.MethodPost, endpoint, "Content-Type", "application/x-www-form-urlencoded", form.Encode())
	if err != nil {
		return issuedKeys{}, err
	}
	var reply struct {
		Keys issuedKeys `xml:"AssumeRoleWithWebIdentityResult>Credentials"`
	}
	err = xml.Unmarshal(body, &reply)
	return reply.Keys, err
}

func (e environment) container(ctx context.Context) (keys issuedKeys, err error) {
	endpoint := e.getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")
	if relative := e.getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"); relative != "" {
		endpoint = containerEndpoint + relative
	}
	if !trustedForToken(endpoint) {
		return keys, fmt.Errorf("the container's credentials endpoint %q is neither https nor on this machine", endpoint)
	}
	token := e.getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN")
	if file := e.getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"); file != "" {
		data, err := os.ReadFile(file)
		if err != nil {
			return keys, err
		}
		token = strings.TrimSpace(string(data))
	}
	body, err := fetch(ctx, directClient(), http.MethodGet, endpoint, "Authorization", token, "")
	if err == nil {
		err = json.Unmarshal(body, &keys)
	}
	return keys, err
}

func trustedForToken(endpoint string) bool {
	u, err := url.Parse(endpoint)
	if err != nil {
		return false
	}
	host := u.Hostname()
	ip, _ := netip.ParseAddr(host)
	return u.Scheme == "https" || host == "localhost" || ip.IsLoopback() ||
		host == "169.254.170.2" || host == "169.254.170.23" || host == "fd00:ec2::23"
}

func (e environment) instance(ctx context.Context) (keys issuedKeys, err error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	client := directClient()
	base := strings.TrimRight(cmp.Or(e.getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), instanceEndpoint), "/")
	token, err := fetch(ctx, client, http.MethodPut, base+"/latest/api/token", "X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300", "")
	if err != nil {
		return keys, err
	}
	const tokenHeader, roles = "X-Aws-Ec2-Metadata-Token", "/latest/meta-data/iam/security-credentials/"
	names, err := fetch(ctx, client, http.MethodGet, base+roles, tokenHeader, string(token), "")
	if err != nil {
		return keys, err
	}
	role, _, _ := strings.Cut(string(names), "\n")
	body, err := fetch(ctx, client, http.MethodGet, base+roles+role, tokenHeader, string(token), "")
	if err == nil {
		err = json.Unmarshal(body, &keys)
	}
	return keys, err
}

// directClient uses no proxy, which would answer for its own machine.
func directClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, CheckRedirect: httpClient().CheckRedirect}
}

func fetch(ctx context.Context, client *http.Client, method, endpoint, header, value, body string) (reply []byte, err error) {
	for try := 1; ; try++ {
		var status int
		reply, status, err = fetchOnce(ctx, client, method, endpoint, header, value, body)
		if err == nil && status == http.StatusOK {
			return reply, nil
		} else if err == nil {
			err = fmt.Errorf("%s answered %d: %.300s", endpoint, status, strings.TrimSpace(string(reply)))
		}
		if try == maxDials || ctx.Err() != nil || status != 0 && status < 500 && status != http.StatusTooManyRequests {
			return nil, err
		}
		time.Sleep(firstBackoff << try)
	}
}

func fetchOnce(ctx context.Context, client *http.Client, method, endpoint, header, value, body string) ([]byte, int, error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, endpoint, strings.NewReader(body))
	if err != nil {
		return nil, 0, err
	}
	if value != "" {
		request.Header.Set(header, value)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, 0, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	return reply, response.StatusCode, err
}
