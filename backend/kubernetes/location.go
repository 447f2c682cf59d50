package kubernetes

import (
	"fmt"
	"path"
	"strings"
)

// location is a folder on a claim or in a bucket. The zero value is no storage.
type location struct {
	uri        string
	claim, dir string
}

func parseStorage(uri string) (location, error) {
	switch {
	case uri == "":
		return location{}, nil
	case strings.HasPrefix(uri, "pvc://"):
		return parseClaim(uri)
	case strings.HasPrefix(uri, "s3://") && len(uri) > len("s3://"):
		return location{uri: uri}, nil
	}
	return location{}, fmt.Errorf("storage %q is neither pvc://CLAIM/PATH nor s3://BUCKET/PREFIX", uri)
}

func parseClaim(uri string) (location, error) {
	claim, dir, _ := strings.Cut(strings.TrimPrefix(uri, "pvc://"), "/")
	if dir = path.Clean(strings.TrimLeft(dir, "/")); !isName(claim) || dir == ".." || strings.HasPrefix(dir, "../") {
		return location{}, fmt.Errorf("%q is not a folder on a claim: write pvc://CLAIM/PATH", uri)
	}
	return location{uri: uri, claim: claim, dir: dir}, nil
}

// inPod returns the location as an agent reaches it.
func (l location) inPod() string {
	if l.claim == "" {
		return l.uri
	}
	return path.Join(claimsDir, l.claim, l.dir)
}
