package job

import (
	"strings"
	"testing"
)

func TestCredentialsInAURL(t *testing.T) {
	for _, url := range []string{
		"https://me:hunter2@host/repo", "https://me:12hunter2/x@y@host/repo", "s3://KEY:hunter2/more@bucket/data",
		"https://glpat-hunter2@host/repo", "https://host/data?X-Amz-Date=1&X-Amz-Signature=hunter2",
	} {
		if message := Errorf(ErrInvalid, "%q is wrong", url).Error(); !hasCredentials(url) || strings.Contains(message, "hunter2") {
			t.Errorf("%s: found %v, and the message is %s", url, hasCredentials(url), message)
		}
	}
	for _, url := range []string{
		"oci://bucket@namespace/data:in", "ssh://git@host:22/repo@v1", "https://host:8443/repo@v1", "s3://bucket:data", "https://[::1]:80/repo@v1",
		"git@host:org/repo@v1", "https://host/repo?ref=main",
	} {
		if hasCredentials(url) || withoutCredentials(url) != url {
			t.Errorf("%s: found %v, and it is shown as %s", url, hasCredentials(url), withoutCredentials(url))
		}
	}
}
