package s3

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// The tests with a real server are in test/aws. These cover the faults that it cannot be made to show.

// scripted returns a Store whose service gives these replies in turn, and expects each to be asked for.
func scripted(t *testing.T, replies ...http.HandlerFunc) *Store {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replies[min(int(calls.Add(1)), len(replies))-1](w, r)
	}))
	t.Cleanup(func() {
		if server.Close(); int(calls.Load()) != len(replies) {
			t.Errorf("%d requests, want %d", calls.Load(), len(replies))
		}
	})
	store, err := New("s3://bucket/top", Options{Endpoint: server.URL, Getenv: env("AWS_ACCESS_KEY_ID", "id", "AWS_SECRET_ACCESS_KEY", "secret")})
	if err != nil {
		t.Fatal(err)
	}
	store.partSize = 4
	return store
}

func env(pairs ...string) func(string) string {
	return func(name string) string {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == name {
				return pairs[i+1]
			}
		}
		return ""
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
		reply(200, slowDown), expecting(t, reply(200, "<Error><Code>InvalidPart</Code></Error>"), "<PartNumber>2</PartNumber><ETag>two</ETag>"),
		expecting(t, reply(204, ""), "DELETE", "uploadId=u1"))
	if err := store.Put(t.Context(), "a", strings.NewReader("abcdef")); err == nil || !strings.Contains(err.Error(), "InvalidPart") {
		t.Fatalf("got %v", err)
	}
}

func TestACutDownloadGoesOnInTheSameObject(t *testing.T) {
	half := reply(200, "abc", "Content-Length", "6", "ETag", "v1")
	data, err := storage.ReadFile(t.Context(), scripted(t, half, expecting(t, reply(206, "def"), "bytes=3-", "If-Match:[v1]")), "a")
	if err != nil || string(data) != "abcdef" {
		t.Errorf("got %q, %v", data, err)
	}
	if _, err := storage.ReadFile(t.Context(), scripted(t, half, reply(412, "")), "a"); !errors.Is(err, job.ErrUnavailable) {
		t.Errorf("when the object was replaced: %v", err)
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

func TestAddresses(t *testing.T) {
	for uri, want := range map[string]string{
		"s3://b/p/": "https://b.s3.eu-west-1.amazonaws.com/p/k", "s3://b.c": "https://s3.eu-west-1.amazonaws.com/b.c/k",
		"s3://": "", "b/p": "", "s3://b/../c": "", "s3://user@host/p": "",
	} {
		got := ""
		if store, err := New(uri, Options{Getenv: env()}); err == nil {
			key, _ := store.key("k")
			got = store.url(request{key: key}, "eu-west-1")
		}
		if got != want {
			t.Errorf("%s is at %q, want %q", uri, got, want)
		}
	}
}

func TestSourcesOfCredentials(t *testing.T) {
	const keys = `{"AccessKeyId": "id", "SecretAccessKey": "secret", "Token": "session", "Expiration": "2099-01-01T00:00:00Z"}`
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("proof\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	at := func(replies ...http.HandlerFunc) string { return scripted(t, replies...).endpoint.String() }
	for name, variables := range map[string][]string{
		"web identity": {"AWS_WEB_IDENTITY_TOKEN_FILE", token, "AWS_ROLE_ARN", "role", "AWS_ENDPOINT_URL_STS", at(expecting(t, reply(200,
			`<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>id</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>
			<SessionToken>session</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></R>`),
			"Action=AssumeRoleWithWebIdentity", "RoleArn=role", "WebIdentityToken=proof"))},
		"container": {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token,
			"AWS_CONTAINER_CREDENTIALS_FULL_URI", at(reply(500, ""), expecting(t, reply(200, keys), "Authorization:[proof]"))},
		"instance": {"AWS_EC2_METADATA_DISABLED", "false", "AWS_EC2_METADATA_SERVICE_ENDPOINT", at(expecting(t, reply(200, "proof"), "PUT /latest/api/token"),
			reply(200, "role"), expecting(t, reply(200, keys), "security-credentials/role", "Token:[proof]"))},
	} {
		provider := defaultCredentials(env(append(variables, "AWS_EC2_METADATA_DISABLED", "true")...), "us-east-1")
		for range 2 {
			c, err := provider.Retrieve(t.Context())
			if err != nil || c.AccessKeyID+c.SecretAccessKey+c.SessionToken != "idsecretsession" || !c.CanExpire || c.Expires.Before(time.Now()) {
				t.Errorf("%s: %+v, %v", name, c, err)
			}
		}
	}
	_, err := defaultCredentials(env("AWS_EC2_METADATA_DISABLED", "true"), "us-east-1").Retrieve(t.Context())
	if err == nil || !strings.Contains(err.Error(), "AWS_ACCESS_KEY_ID") {
		t.Errorf("with no source: %v", err)
	}
}
