package oci

import (
	"path"
	"regexp"
	"strings"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Location is a place in Object Storage.
type Location struct{ Namespace, Bucket, Prefix string }

// ParseLocation reads oci://BUCKET@NAMESPACE/PREFIX. what names it in the error.
func ParseLocation(what, uri string) (Location, error) {
	rest, hasScheme := strings.CutPrefix(uri, "oci://")
	authority, prefix, _ := strings.Cut(rest, "/")
	bucket, namespace, _ := strings.Cut(authority, "@")
	prefix = strings.Trim(prefix, "/")
	validPrefix := prefix != "." && storage.CheckName(prefix) == nil
	if !hasScheme || !validName(bucket) || !validName(namespace) || !validPrefix {
		return Location{}, job.Errorf(job.ErrInvalid, "%s is %q: write oci://BUCKET@NAMESPACE/PATH", what, uri)
	}
	return Location{Namespace: namespace, Bucket: bucket, Prefix: prefix}, nil
}

func validName(name string) bool {
	matched, _ := regexp.MatchString(`^\.*[\w-][\w.-]*$`, name)
	return matched
}

// URI returns the oci:// address of a name.
func (l Location) URI(name string) string {
	return strings.TrimSuffix("oci://"+l.Bucket+"@"+l.Namespace+"/"+l.key(name), "/")
}

func (l Location) key(name string) string {
	if name == "." {
		name = ""
	}
	return path.Join(l.Prefix, name)
}
