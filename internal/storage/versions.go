package storage

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Versioned is a Store in a bucket, which may be set to keep what is deleted or overwritten.
type Versioned interface {
	Store
	// Versions returns all versions and delete markers of the objects whose keys start with that of name.
	Versions(ctx context.Context, name string) ([]Version, error)
	// DeleteVersion deletes a version for good. With no ID it deletes the object
	// as Remove does, and reports whether the bucket has kept a version of it.
	DeleteVersion(ctx context.Context, v Version) (kept bool, err error)
	// VersionRights names the permissions that Versions and DeleteVersion need.
	VersionRights() string
}

// Version is one version of an object.
type Version struct{ Name, ID string }

// ErrVersionsKept means that a file is deleted, but can still be read as an old version.
var ErrVersionsKept = errors.New("the bucket keeps old versions")

// EraseFile deletes a file that holds a secret, with the old versions that a bucket has of it.
func EraseFile(ctx context.Context, store Store, name string) error {
	bucket, ok := store.(Versioned)
	if !ok {
		return store.Remove(ctx, name)
	}
	return erase(ctx, bucket, name, func() ([]Entry, error) {
		if exists, err := Exists(ctx, store, name); !exists {
			return nil, err
		}
		return []Entry{{Name: name}}, nil
	})
}

// EraseFolder is [EraseFile] for a folder. It writes nothing if there is nothing to erase, so someone who may only read can call it.
func EraseFolder(ctx context.Context, store Store, dir string) error {
	if bucket, ok := store.(Versioned); ok {
		return erase(ctx, bucket, dir, func() ([]Entry, error) { return store.List(ctx, dir) })
	}
	if names, err := store.Children(ctx, dir); err != nil || len(names) == 0 {
		return err
	}
	return store.Remove(ctx, dir)
}

// erase does not depend on the requests about versions: a service may lack them, and a bucket with no versions needs no right to them.
func erase(ctx context.Context, bucket Versioned, name string, current func() ([]Entry, error)) error {
	found, cause := deleteVersions(ctx, bucket, name)
	files, err := current()
	if err != nil {
		return err
	}
	kept := found && cause != nil && len(files) == 0
	for _, file := range files {
		keptThis, err := bucket.DeleteVersion(ctx, Version{Name: file.Name})
		if err != nil {
			return err
		}
		kept = kept || keptThis
	}
	if !kept {
		return nil
	}
	if cause == nil {
		cause = errors.New("it did not list them")
	}
	return fmt.Errorf("%w of %s, and deleting those needs %s (%v)", ErrVersionsKept, name, bucket.VersionRights(), cause) //nolint:errorlint // the cause's kind is not the outcome's
}

func deleteVersions(ctx context.Context, bucket Versioned, name string) (found bool, err error) {
	versions, err := bucket.Versions(ctx, name)
	if err != nil {
		return false, err
	}
	for _, v := range versions {
		if v.Name != name && !strings.HasPrefix(v.Name, name+"/") {
			continue
		}
		found = true
		if _, err := bucket.DeleteVersion(ctx, v); err != nil {
			return true, err
		}
	}
	return found, nil
}
