package s3

import (
	"net/url"
	"strings"
	"testing"
)

func FuzzANameReachesItsOwnKey(f *testing.F) {
	f.Add("s3://bucket/a b/", "c+d/%2e?#é")
	f.Add("s3://my.bucket", "../a")
	f.Fuzz(func(t *testing.T, uri, name string) {
		s, err := New(uri, Options{Getenv: func(string) string { return "" }})
		if err != nil {
			return
		}
		key, err := s.objectKey(name)
		if err != nil {
			return
		}
		u, err := url.Parse(s.url(request{key: key}, "us-east-1"))
		if err != nil || !strings.HasPrefix(key, s.prefix) || !strings.HasSuffix(u.Host, ".amazonaws.com") || u.Path != "/"+key && u.Path != "/"+s.bucket+"/"+key {
			t.Errorf("%q in %q is at %v (%v)", name, uri, u, err)
		}
	})
}
