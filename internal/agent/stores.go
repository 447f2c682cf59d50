package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

func isS3(location string) bool { return strings.HasPrefix(location, "s3://") }

// openStore opens a folder or an s3:// URI. What options leave out comes from the target.
func (a *agent) openStore(location string, options s3.Options) (storage.Store, error) {
	switch {
	case isS3(location):
		if options.Endpoint == "" {
			options.Endpoint = a.plan.Site.S3.Endpoint
			options.Region = a.plan.Site.S3.Region
		}
		options.Remote = !a.platform.OneMachine
		store, err := s3.New(location, options)
		if err != nil {
			return nil, err
		}
		return store, nil
	case filepath.IsAbs(location):
		if bucket := a.id.Buckets.Open(location); bucket != nil {
			return bucket, nil
		}
		return storage.NewDir(location), nil
	}
	return nil, job.Errorf(job.ErrUnsupported, "%s cannot be reached from inside this job: use an absolute path or an s3:// URI", location)
}

// openJobStore opens a location that the spec names, with the credentials in the job's environment.
func (a *agent) openJobStore(location string) (storage.Store, error) {
	return a.openStore(location, withEnv(s3.Options{}, a.jobEnv()))
}

func withEnv(options s3.Options, env map[string]string) s3.Options {
	options.Getenv = func(name string) string { return env[name] }
	return options
}

// openMirror prefers the credentials that the backend gave the agent, since the job's may be for another bucket.
func (a *agent) openMirror() (err error) {
	if buckets := a.id.Buckets; buckets != nil && buckets.Unreachable != nil {
		a.warnings = append(a.warnings, "the job's files went through a mount, which may deliver them late or not at all, since the bucket itself could not be reached: "+buckets.Unreachable.Error())
	}
	location := a.plan.Site.Mirror
	sources := []string{"AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"}
	switch {
	case location == "":
		return nil
	case slices.ContainsFunc(sources, func(name string) bool { return os.Getenv(name) != "" }):
		a.mirror, err = a.openStore(location, s3.Options{})
	default:
		a.mirror, err = a.openJobStore(location)
	}
	return err
}

// usesBucket reports whether the job works on this machine's disk, and the mirror has a copy of its files.
func (a *agent) usesBucket() bool {
	mounted := a.plan.Site.Mirror != "" && a.platform.MountsBucket
	return mounted || isS3(a.plan.Site.Mirror)
}

// disk returns the tree that the job works in: the mirror if that is a real folder, and otherwise the root.
func (a *agent) disk() *storage.Dir {
	if a.plan.Site.Mirror == "" || a.usesBucket() {
		return a.root
	}
	return storage.NewOwnDir(a.plan.Site.Mirror)
}

// stores returns the places that hold the job's tree, the nearest first.
func (a *agent) stores() []storage.Store {
	if a.mirror == nil {
		return []storage.Store{a.root}
	}
	return []storage.Store{a.root, a.mirror}
}

// durableStore returns the store in which the job tree outlives the agent.
func (a *agent) durableStore() storage.Store {
	stores := a.stores()
	return stores[len(stores)-1]
}

func (a *agent) loadPrivate(ctx context.Context) error {
	location := a.plan.Site.PrivateFile
	if location == "" {
		return nil
	}
	var data []byte
	var err error
	if a.inBucket(location) {
		var store storage.Store
		var name string
		if store, name, err = a.openObject(location); err == nil {
			data, err = storage.ReadFile(ctx, store, name)
		}
	} else {
		data, err = os.ReadFile(location)
	}
	if err != nil {
		return fmt.Errorf("reading the job's secrets: %w", err)
	}
	// The parser's own error could quote a secret.
	if json.Unmarshal(data, &a.private) != nil {
		return fmt.Errorf("reading the job's secrets: %s is damaged", location)
	}
	return nil
}

func (a *agent) erasePrivate(ctx context.Context) error {
	location := a.plan.Site.PrivateFile
	if !a.inBucket(location) {
		return ignore.Missing(os.Remove(location))
	}
	store, name, err := a.openObject(location)
	if err != nil {
		return err
	}
	return storage.EraseFile(ctx, store, name)
}

func (a *agent) inBucket(location string) bool {
	return isS3(location) || a.id.Buckets.Open(location) != nil
}

func (a *agent) openObject(uri string) (store storage.Store, name string, err error) {
	last := strings.LastIndexByte(uri, '/')
	store, err = a.openStore(uri[:last], s3.Options{})
	return store, uri[last+1:], err
}
