package oci

import (
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/protocol/plan"
	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
)

const (
	maxMounts = 5
	mountRoot = "/mnt"
	// storageMount is where the nodes see the target's storage.
	storageMount = mountRoot + "/stint"
)

// mount is a part of a bucket or, with an export, a file system.
type mount struct {
	ocistore.Location
	mountTarget, export string
	dest                string
	// own marks a mount that stint made for inputs and outputs, and may widen.
	own bool
}

// mounts is what a job's nodes have mounted.
type mounts []mount

func within(dir, name string) bool { return dir == "" || strings.HasPrefix(name+"/", dir+"/") }

// add checks one of the user's oci.mounts and adds it.
func (ms *mounts) add(m job.OCIMount, subnet string) (err error) {
	added := mount{dest: path.Clean(m.Dest)}
	if dir, name := path.Split(added.dest); dir == "" || dir == "/" {
		added.dest = path.Join(mountRoot, name)
	}
	name := path.Base(added.dest)
	target, export, _ := strings.Cut(m.Source, ":")
	switch {
	case !path.IsAbs(added.dest) || added.dest == mountRoot || strings.ContainsAny(name[:1], "_-") ||
		strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "":
		return job.Errorf(job.ErrInvalid, "oci.mounts: dest %q must be a name of letters, digits, _ and -, or an absolute path that ends in one", m.Dest)
	case strings.HasPrefix(name, "stint") || slices.ContainsFunc(*ms, func(other mount) bool { return path.Base(other.dest) == name }):
		return job.Errorf(job.ErrInvalid, "oci.mounts: each dest must end in a name of its own that does not start with stint, and %q does not", m.Dest)
	case target == "oci":
		added.Location, err = ocistore.ParseLocation("a mount's source", m.Source)
	case !isOCID(target, "mounttarget") || !isOCID(export, "export"):
		return job.Errorf(job.ErrInvalid, "oci.mounts: source %q must be oci://BUCKET@NAMESPACE/PATH or MOUNT_TARGET_OCID:EXPORT_OCID; `oci fs export list` shows the OCIDs behind an address and a path", m.Source)
	case subnet == "":
		return job.Errorf(job.ErrInvalid, "oci.mounts: File Storage is reached through a subnet: set oci.subnet")
	default:
		added.mountTarget = target
		added.export = export
	}
	*ms = append(*ms, added)
	return err
}

// cover makes sure that a place is on some mount. It mounts the folder above,
// since the place may be one object or not yet exist, and at most one for each bucket.
func (ms *mounts) cover(place ocistore.Location) {
	if ms.pathOf(place) != "" {
		return
	}
	parent := func(name string) string { return name[:max(strings.LastIndexByte(name, '/'), 0)] }
	for i := range *ms {
		if m := &(*ms)[i]; m.own && m.Namespace == place.Namespace && m.Bucket == place.Bucket {
			for !within(m.Prefix, place.Prefix) {
				m.Prefix = parent(m.Prefix)
			}
			return
		}
	}
	place.Prefix = parent(place.Prefix)
	*ms = append(*ms, mount{Location: place, dest: storageMount + "-data-" + strconv.Itoa(len(*ms)), own: true})
}

// pathOf returns where the nodes see a place, or "".
func (ms mounts) pathOf(place ocistore.Location) string {
	for _, m := range ms {
		if m.Namespace == place.Namespace && m.Bucket == place.Bucket && within(m.Prefix, place.Prefix) {
			return path.Join(m.dest, strings.TrimPrefix(place.Prefix, m.Prefix))
		}
	}
	return ""
}

func (ms mounts) hold(name string) bool {
	return slices.ContainsFunc(ms, func(m mount) bool { return within(m.dest, path.Clean(name)) })
}

func (ms mounts) details() (list []datascience.StorageMountConfigurationDetails) {
	for _, m := range ms {
		dir := new(path.Dir(m.dest))
		name := new(path.Base(m.dest))
		if m.export != "" {
			list = append(list, datascience.FileStorageMountConfigurationDetails{
				DestinationPath: dir, DestinationDirectoryName: name, MountTargetId: &m.mountTarget, ExportId: &m.export,
			})
		} else {
			list = append(list, datascience.ObjectStorageMountConfigurationDetails{
				DestinationPath: dir, DestinationDirectoryName: name, Namespace: &m.Namespace, Bucket: &m.Bucket, Prefix: optional(m.Prefix),
			})
		}
	}
	return list
}

func (r *rendering) chooseMounts() {
	o := r.options
	spec := &r.plan.Spec
	if r.bucket != nil {
		r.mounts = mounts{{Location: r.bucket.Location, dest: storageMount}}
	}
	for _, m := range o.Mounts {
		r.Refuse(r.mounts.add(m, o.Subnet))
	}
	places := map[string]ocistore.Location{}
	need := func(what, uri string) {
		place, err := ocistore.ParseLocation(what, uri)
		r.Refuse(err)
		if err == nil {
			r.mounts.cover(place)
			places[uri] = place
		}
	}
	for _, in := range spec.Inputs {
		if in.Scheme() == "oci" {
			need("an input", in.Source)
		}
	}
	if o.OutputURI != "" {
		need("oci.outputUri", o.OutputURI)
	}
	if spec.Output != "" && !r.mounts.hold(spec.Output) {
		need("output, unless it is on one of oci.mounts,", spec.Output)
	}
	r.RefuseIf(o.OutputDir != "" && o.OutputURI == "", "oci.outputDir needs oci.outputUri")
	r.RefuseIf(o.OutputDir != "" && !path.IsAbs(o.OutputDir) && !filepath.IsLocal(o.OutputDir), "oci.outputDir %q leads out of the working directory", o.OutputDir)
	r.RefuseIf(len(r.mounts) > maxMounts, "the job needs %d storage mounts and OCI allows %d: the target's storage takes one, as does each further bucket of inputs and outputs", len(r.mounts), maxMounts)

	for i, m := range r.mounts {
		if m.export == "" {
			forJob := i > 0 && !m.own
			r.plan.Site.ObjectStorage.Mounts = append(r.plan.Site.ObjectStorage.Mounts, plan.Mount{Path: m.dest, URI: m.URI(""), ForJob: forJob})
		}
	}
	// Paths are resolved last, since a later place may have widened a mount.
	r.plan.Links = map[string]string{}
	for _, in := range spec.Inputs {
		if place, ok := places[in.Source]; ok {
			r.plan.Links[in.Destination()] = r.mounts.pathOf(place)
		}
	}
	if place, ok := places[spec.Output]; ok {
		spec.Output = r.mounts.pathOf(place)
	}
	spec.OCI = nil
	if o.OutputURI != "" {
		spec.OCI = &job.OCI{OutputDir: o.OutputDir, OutputURI: r.mounts.pathOf(places[o.OutputURI])}
	}
}
