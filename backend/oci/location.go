package oci

import (
	"path"
	"strings"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// location is a place in Object Storage.
type location struct{ namespace, name, prefix string }

// parseLocation reads oci://BUCKET@NAMESPACE/PREFIX. what names it in the error.
func parseLocation(what, uri string) (location, error) {
	const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	rest, hasScheme := strings.CutPrefix(uri, "oci://")
	authority, prefix, _ := strings.Cut(rest, "/")
	name, namespace, _ := strings.Cut(authority, "@")
	l := location{namespace: namespace, name: name, prefix: strings.Trim(prefix, "/")}
	if !hasScheme || strings.Trim(name, ".") == "" || strings.Trim(namespace, ".") == "" || strings.Trim(name+namespace, nameCharacters) != "" ||
		storage.CheckName(l.prefix) != nil || l.prefix == "." {
		return location{}, job.Errorf(job.ErrInvalid, "%s is %q: write oci://BUCKET@NAMESPACE/PATH", what, uri)
	}
	return l, nil
}

func (l location) key(name string) string {
	if name == "." {
		name = ""
	}
	return path.Join(l.prefix, name)
}

func (l location) uri(name string) string {
	return strings.TrimSuffix("oci://"+l.name+"@"+l.namespace+"/"+l.key(name), "/")
}
