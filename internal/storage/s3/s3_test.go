package s3

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/job"
)

// The tests with a real server are in test/aws. These cover the faults that it cannot be made to show.

// TestMain keeps the account of whoever runs the tests out of reach.
func TestMain(m *testing.M) {
	os.Clearenv()
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Setenv("AWS_CONFIG_FILE", os.DevNull)
	os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	m.Run()
}

// script returns a service that gives these replies in turn, and expects each to be asked for.
func script(t *testing.T, replies ...http.HandlerFunc) *httptest.Server {
	var calls atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replies[min(int(calls.Add(1)), len(replies))-1](w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(func() {
		server.Close()
		if int(calls.Load()) != len(replies) {
			t.Errorf("%d requests, want %d", calls.Load(), len(replies))
		}
	})
	return server
}

func serve(t *testing.T, replies ...http.HandlerFunc) string {
	server := script(t, replies...)
	server.Start()
	return server.URL
}

func open(t *testing.T, uri string, opts Options) *Store {
	store, err := New(uri, opts)
	if err != nil {
		t.Fatal(err)
	}
	store.partSize = 4
	return store
}

var withKeys = env("AWS_ACCESS_KEY_ID", "id", "AWS_SECRET_ACCESS_KEY", "secret")

func scripted(t *testing.T, replies ...http.HandlerFunc) *Store {
	return open(t, "s3://bucket/top", Options{Endpoint: serve(t, replies...), Getenv: withKeys})
}

func writeFile(t *testing.T, content string) string {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// env returns a job's environment: the process's, with these variables on top.
func env(pairs ...string) func(string) string {
	return func(name string) string {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == name {
				return pairs[i+1]
			}
		}
		return os.Getenv(name)
	}
}

func reply(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// expecting checks that the request's line, headers and body hold the words.
func expecting(t *testing.T, next http.HandlerFunc, words ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		text := fmt.Sprint(r.Method, " ", r.URL, " ", r.Header, " ", string(body))
		for _, word := range words {
			if !strings.Contains(text, word) {
				t.Errorf("%q is missing from %s", word, text)
			}
		}
		next(w, r)
	}
}

func cut(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

const slowDown = "<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"

func TestPutIsRepeatedWhole(t *testing.T) {
	store := scripted(t, reply(503, slowDown), cut, reply(301, "", "X-Amz-Bucket-Region", "eu-west-1"),
		expecting(t, reply(200, ""), "PUT /bucket/top/a%20b", "/eu-west-1/s3/", "abc"))
	if err := store.Put(t.Context(), "a b", strings.NewReader("abc")); err != nil {
		t.Fatal(err)
	}
}

func TestAFailureInsideASuccessAbortsTheUpload(t *testing.T) {
	store := scripted(t, reply(200, "<R><UploadId>u1</UploadId></R>"),
		expecting(t, reply(200, "", "ETag", "one"), "partNumber=1", "abcd"), expecting(t, reply(200, "", "ETag", "two"), "partNumber=2", "ef"),
		reply(200, slowDown), expecting(t, reply(400, "<Error><Code>InvalidPart</Code></Error>"), "<PartNumber>2</PartNumber>", "<ETag>two</ETag>"),
		expecting(t, reply(204, ""), "DELETE", "uploadId=u1"))
	if err := store.Put(t.Context(), "a", strings.NewReader("abcdef")); err == nil || !strings.Contains(err.Error(), "InvalidPart") {
		t.Fatalf("got %v", err)
	}
}

func TestACutDownloadGoesOnInTheSameObject(t *testing.T) {
	half := reply(200, "abc", "Content-Length", "6", "ETag", "v1")
	data, err := storage.ReadFile(t.Context(), scripted(t, half, expecting(t, reply(206, "def", "Content-Range", "bytes 3-5/6"), "bytes=3-", "If-Match:[v1]")), "a")
	if err != nil || string(data) != "abcdef" {
		t.Errorf("got %q, %v", data, err)
	}
	if _, err := storage.ReadFile(t.Context(), scripted(t, half, reply(412, "")), "a"); !errors.Is(err, job.ErrUnavailable) {
		t.Errorf("when the object was replaced: %v", err)
	}
}

func TestErrorsHaveAKindAndTheServicesWords(t *testing.T) {
	for _, c := range []struct {
		reply http.HandlerFunc
		kind  error
		want  string
	}{
		{reply(403, "<Error><Code>AccessDenied</Code><Message>No.</Message></Error>"), job.ErrForbidden, "AccessDenied: No."},
		{reply(403, "<html>a proxy"), job.ErrForbidden, "403 Forbidden"},
		{reply(404, ""), fs.ErrNotExist, "404 Not Found"},
	} {
		_, err := scripted(t, c.reply).Open(t.Context(), "a", 0)
		if !errors.Is(err, c.kind) || err.Error() != "GetObject s3://bucket/top/a: "+c.want {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
	gone := script(t)
	gone.Start()
	gone.Close()
	began := time.Now()
	_, err := open(t, "s3://bucket", Options{Endpoint: gone.URL, Getenv: withKeys}).Stat(t.Context(), "a")
	if !errors.Is(err, job.ErrUnavailable) || time.Since(began) > 5*time.Second {
		t.Errorf("with no service: %v after %s", err, time.Since(began))
	}
}

func TestAFileThatBecameShorterIsNotStored(t *testing.T) {
	err := scripted(t).Put(t.Context(), "a", io.NewSectionReader(strings.NewReader("abc"), 0, 5))
	if !errors.Is(err, parts.ErrShorter) || errors.Is(err, job.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}

func TestRequestsCarryOnlyTheChecksumsThatEveryServiceKnows(t *testing.T) {
	plain := func(next http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if text := fmt.Sprint(r.Header); strings.Contains(text, "Checksum") || strings.Contains(text, "aws-chunked") {
				t.Errorf("%s has %s", r.Method, text)
			}
			next(w, r)
		}
	}
	store := scripted(t, plain(reply(200, "")),
		plain(reply(200, "<ListBucketResult><Contents><Key>top/d/a</Key></Contents></ListBucketResult>")),
		plain(expecting(t, reply(200, "<DeleteResult><Error><Key>top/d/a</Key></Error></DeleteResult>"), "Content-Md5")),
		expecting(t, reply(204, ""), "DELETE /bucket/top/d/a?"), expecting(t, reply(204, ""), "DELETE /bucket/top/d?"))
	if err := errors.Join(store.Put(t.Context(), "d/a", strings.NewReader("x")), store.Remove(t.Context(), "d")); err != nil {
		t.Error(err)
	}
}

func TestAMissingBucketIsNotAMissingFile(t *testing.T) {
	_, err := scripted(t, reply(404, "<Error><Code>NoSuchBucket</Code></Error>")).Open(t.Context(), "a", 0)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestListLeavesOutKeysThatAreNoNames(t *testing.T) {
	page := "<ListBucketResult><EncodingType>url</EncodingType>"
	for _, key := range []string{"top/a+b%2B", "top/../x", "top//x", "top/folder/", "other/x"} {
		page += "<Contents><Key>" + key + "</Key></Contents>"
	}
	entries, err := scripted(t, reply(200, page+"</ListBucketResult>")).List(t.Context(), "")
	if err != nil || len(entries) != 1 || entries[0].Name != "a b+" {
		t.Errorf("got %v, %v", entries, err)
	}
}

// recorder answers in the place of the network.
type recorder struct{ url *url.URL }

func (r *recorder) Do(request *http.Request) (*http.Response, error) {
	r.url = request.URL
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, nil
}

// address returns where the request for a name goes, or nil if the name is refused.
func address(t *testing.T, uri, name string) *url.URL {
	var r recorder
	cfg := aws.Config{Region: "eu-west-1", HTTPClient: &r, Credentials: credentials.NewStaticCredentialsProvider("id", "secret", "")}
	if store, err := New(uri, Options{Config: &cfg}); err == nil {
		_, _ = store.Stat(t.Context(), name)
	}
	return r.url
}

func TestAddresses(t *testing.T) {
	for uri, want := range map[string]string{
		"s3://bucket/p/": "https://bucket.s3.eu-west-1.amazonaws.com/p/k", "s3://b.c": "https://s3.eu-west-1.amazonaws.com/b.c/k",
		"s3://": "<nil>", "b/p": "<nil>", "s3://b/../c": "<nil>", "s3://user@host/p": "<nil>",
	} {
		if got := fmt.Sprint(address(t, uri, "k")); got != want {
			t.Errorf("%s is at %q, want %q", uri, got, want)
		}
	}
}

func FuzzANameReachesItsOwnKey(f *testing.F) {
	f.Add("a b/", "c+d/%2e?#é")
	f.Add("", "../a")
	f.Fuzz(func(t *testing.T, prefix, name string) {
		u := address(t, "s3://bucket/"+prefix, name)
		if u != nil && (u.Host != "bucket.s3.eu-west-1.amazonaws.com" || u.Path != "/"+path.Join(prefix, name)) {
			t.Errorf("%q in %q is at %v", name, prefix, u)
		}
	})
}

// inProcessAndJob runs a test twice: with the variables in this process's environment, and only in a job's.
func inProcessAndJob(t *testing.T, test func(t *testing.T, with func(variables ...string) Options)) {
	t.Run("process", func(t *testing.T) {
		test(t, func(variables ...string) Options {
			for pair := range slices.Chunk(variables, 2) {
				t.Setenv(pair[0], pair[1])
			}
			return Options{}
		})
	})
	t.Run("job", func(t *testing.T) {
		test(t, func(variables ...string) Options { return Options{Getenv: env(variables...)} })
	})
}

func TestSourcesOfCredentials(t *testing.T) {
	const keys = `{"Code": "Success", "AccessKeyId": "id", "SecretAccessKey": "secret", "Token": "session", "Expiration": "2099-01-01T00:00:00Z"}`
	const assumed = `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>id</AccessKeyId>
		<SecretAccessKey>secret</SecretAccessKey><SessionToken>session</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>
		</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`
	const profile = "[profile lab]\naws_access_key_id = id\naws_secret_access_key = secret\naws_session_token = session\n"
	token := writeFile(t, "proof")
	for name, variables := range map[string]func(t *testing.T) []string{
		"profile": func(t *testing.T) []string {
			return []string{"AWS_PROFILE", "lab", "AWS_CONFIG_FILE", writeFile(t, profile)}
		},
		"web identity": func(t *testing.T) []string {
			sts := serve(t, expecting(t, reply(200, assumed), "Action=AssumeRoleWithWebIdentity", "RoleArn=role", "WebIdentityToken=proof"))
			return []string{"AWS_WEB_IDENTITY_TOKEN_FILE", token, "AWS_ROLE_ARN", "role", "AWS_ENDPOINT_URL_STS", sts}
		},
		"container": func(t *testing.T) []string {
			endpoint := serve(t, expecting(t, reply(200, keys), "Authorization:[proof]"))
			return []string{"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token, "AWS_CONTAINER_CREDENTIALS_FULL_URI", endpoint}
		},
		"instance": func(t *testing.T) []string {
			endpoint := serve(t, expecting(t, reply(200, "proof", "X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300"), "PUT /latest/api/token"),
				reply(200, "role"), expecting(t, reply(200, keys), "security-credentials/role", "Token:[proof]"))
			t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", endpoint)
			t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			inProcessAndJob(t, func(t *testing.T, with func(...string) Options) {
				signed := expecting(t, reply(200, ""), "Credential=id/", "X-Amz-Security-Token:[session]")
				store := open(t, "s3://bucket", with(append(variables(t), "AWS_ENDPOINT_URL_S3", serve(t, signed, signed))...))
				for range 2 {
					if _, err := store.Stat(t.Context(), "a"); err != nil {
						t.Error(err)
					}
				}
			})
		})
	}
	_, err := open(t, "s3://bucket", Options{Endpoint: serve(t)}).Stat(t.Context(), "a")
	if !errors.Is(err, job.ErrForbidden) || !strings.Contains(err.Error(), "AWS_ACCESS_KEY_ID") || strings.Contains(err.Error(), "another machine") {
		t.Errorf("with no source: %v", err)
	}
	_, err = open(t, "s3://bucket", Options{Endpoint: serve(t), Remote: true}).Stat(t.Context(), "a")
	if err == nil || !strings.Contains(err.Error(), "--secret-file") {
		t.Errorf("with no source, on another machine: %v", err)
	}
}

func TestAProfileInTheJobsOwnHome(t *testing.T) {
	home := t.TempDir()
	keys := writeFile(t, "[lab]\naws_access_key_id = id\naws_secret_access_key = secret\n")
	if err := errors.Join(os.Mkdir(home+"/.aws", 0o700), os.Rename(keys, home+"/.aws/credentials")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", "")
	t.Setenv("HOME", t.TempDir())
	endpoint := serve(t, expecting(t, reply(200, ""), "Credential=id/"))
	store := open(t, "s3://bucket", Options{Endpoint: endpoint, Getenv: env("HOME", home, "AWS_DEFAULT_PROFILE", "lab")})
	if _, err := store.Stat(t.Context(), "a"); err != nil {
		t.Error(err)
	}
}

func TestUploadOptionsReachAServiceWithAnyCertificate(t *testing.T) {
	server := script(t, expecting(t, reply(200, ""), "Server-Side-Encryption:[aws:kms]", "Kms-Key-Id:[mine]"))
	server.StartTLS()
	store := open(t, "s3://bucket", Options{
		Endpoint: server.URL, Getenv: withKeys, SkipVerify: true, Upload: UploadOptions{ServerSideEncryption: "aws:kms", SSEKMSKeyID: new("mine")},
	})
	if err := store.Put(t.Context(), "a", strings.NewReader("x")); err != nil {
		t.Error(err)
	}
}

func TestErasingWithoutTheRequestsAboutVersions(t *testing.T) {
	for name, refusal := range map[string]http.HandlerFunc{"no right": reply(403, ""), "not implemented, as by R2": reply(501, "")} {
		plain := scripted(t, refusal, reply(200, ""), expecting(t, reply(204, ""), "DELETE /bucket/top/secret"))
		if err := storage.EraseFile(t.Context(), plain, "secret"); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	versioned := scripted(t, reply(403, ""), reply(200, ""), reply(204, "", "x-amz-delete-marker", "true", "x-amz-version-id", "3"))
	if err := storage.EraseFile(t.Context(), versioned, "secret"); !errors.Is(err, storage.ErrVersionsKept) || !strings.Contains(err.Error(), "s3:DeleteObjectVersion") {
		t.Errorf("in a bucket that keeps versions: %v", err)
	}
}

func TestAProfileCanNameTheService(t *testing.T) {
	endpoint := serve(t, expecting(t, reply(200, ""), "HEAD /bucket/a", "/eu-north-1/s3/"))
	t.Setenv("AWS_CONFIG_FILE", writeFile(t, "[default]\nregion = eu-north-1\nendpoint_url = "+endpoint+"\n"))
	if _, err := open(t, "s3://bucket", Options{Getenv: withKeys}).Stat(t.Context(), "a"); err != nil {
		t.Error(err)
	}
}

func TestAPrivateCertificateNeedsTheCABundle(t *testing.T) {
	inProcessAndJob(t, func(t *testing.T, with func(...string) Options) {
		server := script(t, expecting(t, reply(200, ""), "PUT /bucket/a", "abc"))
		server.StartTLS()
		variables := []string{"AWS_ENDPOINT_URL", server.URL, "AWS_ACCESS_KEY_ID", "id", "AWS_SECRET_ACCESS_KEY", "secret"}
		put := func(variables []string) error {
			return open(t, "s3://bucket", with(variables...)).Put(t.Context(), "a", strings.NewReader("abc"))
		}
		if err := put(variables); err == nil || errors.Is(err, job.ErrUnavailable) || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("without the bundle: %v", err)
		}
		bundle := writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
		if err := put(append(variables, "AWS_CA_BUNDLE", bundle)); err != nil {
			t.Error(err)
		}
	})
}

func TestAnUploadHoldsAtMostOnePartInMemory(t *testing.T) {
	const size, part = 64 << 20, 8 << 20
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.Method == http.MethodPost {
			_, _ = io.WriteString(w, "<R><UploadId>u1</UploadId></R>")
		}
	}))
	defer server.Close()
	store := open(t, "s3://bucket", Options{Endpoint: server.URL, Getenv: withKeys})
	store.partSize = part
	data := bytes.NewReader(make([]byte, size))
	for limit, content := range map[uint64]io.Reader{part / 2: io.NewSectionReader(data, 0, size), 2 * part: data} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := store.Put(t.Context(), "a", content)
		runtime.ReadMemStats(&after)
		used := after.TotalAlloc - before.TotalAlloc
		if err != nil || used > limit {
			t.Errorf("a %T took %d bytes, want at most %d: %v", content, used, limit, err)
		}
	}
}
