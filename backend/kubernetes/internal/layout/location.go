package layout

import (
	"fmt"
	"path"
	"strings"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
)

// Location is a folder on a claim or in a bucket. The zero value is no storage.
type Location struct {
	URI        string
	Claim, Dir string
}

func ParseStorage(uri string) (Location, error) {
	switch {
	case uri == "":
		return Location{}, nil
	case strings.HasPrefix(uri, "pvc://"):
		return ParseClaim(uri)
	case strings.HasPrefix(uri, "s3://") && len(uri) > len("s3://"):
		return Location{URI: uri}, nil
	}
	return Location{}, fmt.Errorf("storage %q is neither pvc://CLAIM/PATH nor s3://BUCKET/PREFIX", uri)
}

func ParseClaim(uri string) (Location, error) {
	claim, dir, _ := strings.Cut(strings.TrimPrefix(uri, "pvc://"), "/")
	dir = path.Clean(strings.TrimLeft(dir, "/"))
	if !kube.IsName(claim) || dir == ".." || strings.HasPrefix(dir, "../") {
		return Location{}, fmt.Errorf("%q is not a folder on a claim: write pvc://CLAIM/PATH", uri)
	}
	return Location{URI: uri, Claim: claim, Dir: dir}, nil
}

// InPod returns the location as an agent reaches it.
func (l Location) InPod() string {
	if l.Claim == "" {
		return l.URI
	}
	return path.Join(ClaimsDir, l.Claim, l.Dir)
}
