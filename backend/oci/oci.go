// Package oci runs jobs on OCI Data Science.
//
// A stint job is one Data Science job with one run, or one run for each trial of
// a sweep. The target's bucket holds the agent, the plans, the code and all that
// jobs leave, and the service mounts it on every node.
package oci

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/lifecycle"
	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
)

// Backend returns the backend named "oci".
func Backend() driver.Backend {
	return driver.Backend{
		Name: "oci", Settings: func() any { return &settings{} }, Open: open,
		Supplies: supplies, ClearOutputs: clearOutputs, IDPrefix: "ocid1.",
	}
}

// settings are a target's keys in config.yaml.
type settings struct {
	// Region is by default the one that the credentials name.
	Region      string `json:"region"`
	Compartment string `json:"compartment"`
	Project     string `json:"project"`
	Subnet      string `json:"subnet"`
	LogGroup    string `json:"logGroup"`
	Log         string `json:"log"`
	// Storage is oci://BUCKET@NAMESPACE/PREFIX.
	Storage string `json:"storage"`
	// Auth is one of authMethods.
	Auth       string `json:"auth"`
	ConfigFile string `json:"configFile"`
	Profile    string `json:"profile"`
	// Endpoint replaces the URL of every service.
	Endpoint string `json:"endpoint"`
}

type cloudDriver struct {
	driver.Base
	lifecycle.Jobs[record]
	target   driver.Target
	settings settings
	// connect reads the credentials on its first call.
	connect func() (*services, error)
	// bucket is nil where the target has no storage.
	bucket *ocistore.Store
}

var (
	_ driver.FileKeeper  = (*cloudDriver)(nil)
	_ driver.Pruner      = (*cloudDriver)(nil)
	_ driver.CachePruner = (*cloudDriver)(nil)
	_ driver.Inspector   = (*cloudDriver)(nil)
)

func open(target driver.Target) (driver.Driver, error) {
	d := &cloudDriver{target: target, settings: *target.Settings.(*settings)}
	d.connect = sync.OnceValues(func() (*services, error) { return newServices(d.settings, target.Logger) })
	d.Jobs = lifecycle.Jobs[record]{Target: target.Name, Scheduler: d, OpenStore: d.openStore, RecordFile: recordFile, FindByBackendID: d.findByOCID}
	var problems []error
	if storage := d.settings.Storage; storage != "" {
		place, err := ocistore.ParseLocation("storage", storage)
		d.bucket = &ocistore.Store{Location: place, Connect: d.connectStore, Progress: meter.New(target.Progress)}
		problems = append(problems, err)
	}
	if auth := d.settings.Auth; auth != "" && !slices.Contains(authMethods, auth) {
		problems = append(problems, job.Errorf(job.ErrInvalid, "auth is %q: use one of %s", auth, strings.Join(authMethods, ", ")))
	}
	if endpoint := d.settings.Endpoint; endpoint != "" {
		if u, err := url.Parse(endpoint); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Trim(u.Path, "/") != "" {
			problems = append(problems, job.Errorf(job.ErrInvalid, "endpoint %q must be a URL with no path, such as https://HOST", endpoint))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *cloudDriver) connectStore() (ocistore.Client, error) {
	s, err := d.connect()
	if err != nil {
		return ocistore.Client{}, err
	}
	return s.objects, nil
}

func (d *cloudDriver) openStore(context.Context) (lifecycle.Store, error) {
	if d.bucket == nil {
		return nil, job.Errorf(job.ErrNotFound, "target %q has no storage, so it holds no job of stint's", d.target.Name)
	}
	return d.bucket, nil
}

func (d *cloudDriver) Capabilities() driver.Capabilities {
	return driver.Capabilities{
		Features: []driver.Feature{
			driver.Image, driver.CPUs, driver.Memory, driver.Disk, driver.GPUs, driver.GPUType, driver.InstanceType,
			driver.MultiNode, driver.Retries, driver.Sweep, driver.Resume,
		},
		Advice:        map[driver.Feature]string{driver.UntilDone: "nothing can start a run again once OCI has ended it, which it does after 30 days, so leave out --until-done and --timeout"},
		InputSchemes:  []string{"oci", "remote"},
		OutputSchemes: []string{"oci"},
	}
}

// The kinds of OCID that stint is given.
const (
	jobKind = "datasciencejob"
	runKind = "datasciencejobrun"
)

// isOCID reports whether text is an OCID of one of the kinds. It then holds nothing that needs quoting.
func isOCID(text string, kinds ...string) bool {
	parts := strings.Split(text, ".")
	return len(parts) >= 5 && parts[0] == "ocid1" && slices.Contains(kinds, parts[1]) &&
		strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789._-") == ""
}

// deref returns what the SDK's optional field holds, or the zero value.
func deref[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// optional leaves a zero value out of a request.
func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
