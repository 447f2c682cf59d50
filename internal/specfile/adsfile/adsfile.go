// Package adsfile turns the job files of Oracle's ADS library, `kind: job` and
// `kind: distributed`, into ordinary specs. What only OCI can honour goes in the
// spec's oci section, so the same file also runs on other targets.
package adsfile

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// Is reports whether a document is an ADS file. Kubernetes kinds start with a capital,
// and a stint job file with kubernetes.kind in the wrong place has a command.
func Is(root *yaml.Node) bool {
	kind := strictyaml.Lookup(root, "kind")
	if kind == nil || strictyaml.Lookup(root, "command") != nil {
		return false
	}
	return kind.Value == "job" || kind.Value == "distributed" || kind.Value == "operator"
}

// section is the envelope that ADS puts around everything.
type section struct {
	Kind       string     `json:"kind"`
	Type       string     `json:"type"`
	APIVersion string     `json:"apiVersion"`
	Spec       *yaml.Node `json:"spec"`
}

type converter struct {
	strictyaml.Decoder
	// dir is the file's folder.
	dir     string
	spec    *job.Spec
	oci     *job.OCI
	notices []string
}

// Convert writes the job in doc over spec, and returns a notice for each thing that works differently than in ADS.
func Convert(file, dir string, doc strictyaml.Document, spec *job.Spec) (notices []string, err error) {
	c := &converter{Decoder: strictyaml.Decoder{File: file}, dir: dir, spec: spec, oci: &job.OCI{}}
	if spec.OCI != nil {
		*c.oci = *spec.OCI
	}
	spec.OCI = c.oci
	for _, repeat := range doc.Repeats {
		c.notices = append(c.notices, fmt.Sprintf("%v; the last counts, as in ADS", repeat))
	}
	if kind := strictyaml.Lookup(doc.Root, "kind"); kind != nil && kind.Value == "operator" {
		return nil, c.Errorf(kind, "this file configures an ADS operator, which is a program and not a job. Run it as one, in a conda pack that has the operator: "+
			"stint run --set oci.conda=SLUG -- ads operator run -f %s", file)
	}
	var top section
	if err := c.decode(doc.Root, &top); err != nil {
		return nil, err
	}
	if top.Spec == nil {
		return nil, c.Errorf(doc.Root, "an ADS file needs a spec")
	}
	if top.Kind == "distributed" {
		err = c.distributed(top.Spec)
	} else {
		err = c.job(top.Spec)
	}
	return c.notices, err
}

func (c *converter) noticef(format string, args ...any) {
	c.notices = append(c.notices, c.File+": "+fmt.Sprintf(format, args...))
}

// setWorkdir sets the folder that is shipped. An empty dir ships none.
func (c *converter) setWorkdir(dir string) {
	c.spec.Workdir = dir
	c.spec.NoWorkdir = dir == ""
}

// decode also takes keys in snake case, as ADS does.
func (c *converter) decode(n *yaml.Node, out any) error {
	return c.Decode(camelCased(n, reflect.TypeOf(out)), out)
}

func camelCased(n *yaml.Node, t reflect.Type) *yaml.Node {
	t = strictyaml.Indirect(t)
	if n.Kind != yaml.MappingNode || t.Kind() != reflect.Struct || t == reflect.TypeFor[yaml.Node]() {
		return n
	}
	renamed := *n
	fields := strictyaml.Fields(t)
	renamed.Content = nil
	for key, value := range strictyaml.Pairs(n) {
		for _, f := range fields {
			if strings.EqualFold(strings.ReplaceAll(key.Value, "_", ""), f.Key) {
				key = &yaml.Node{Kind: yaml.ScalarNode, Value: f.Key, Line: key.Line}
				value = camelCased(value, f.Type)
				break
			}
		}
		renamed.Content = append(renamed.Content, key, value)
	}
	return &renamed
}

// open decodes the spec of a section that parent must have.
func (c *converter) open(parent *yaml.Node, name string, s section, out any) error {
	if s.Spec == nil {
		return c.Errorf(parent, "%s.spec is missing", name)
	}
	return c.At(name, func() error { return c.decode(s.Spec, out) })
}

type infrastructure struct {
	ProjectID             string `json:"projectId"`
	CompartmentID         string `json:"compartmentId"`
	DisplayName           string `json:"displayName"`
	JobType               string `json:"jobType"`
	JobInfrastructureType string `json:"jobInfrastructureType"`
	ShapeName             string `json:"shapeName"`
	ShapeConfigDetails    struct {
		OCPUs       float64 `json:"ocpus"`
		MemoryInGBs float64 `json:"memoryInGBs"`
	} `json:"shapeConfigDetails"`
	BlockStorageSize      int    `json:"blockStorageSize"`
	BlockStorageSizeInGBs int    `json:"blockStorageSizeInGBs"`
	SubnetID              string `json:"subnetId"`
	LogGroupID            string `json:"logGroupId"`
	LogID                 string `json:"logId"`
	StorageMount          []struct {
		Src  string `json:"src"`
		Dest string `json:"dest"`
	} `json:"storageMount"`
	tagKeys
}

type tagKeys struct {
	FreeformTags map[string]string            `json:"freeformTags"`
	DefinedTags  map[string]map[string]string `json:"definedTags"`
}

func (c *converter) tags(t tagKeys) {
	if len(t.FreeformTags) > 0 {
		c.oci.FreeformTags = t.FreeformTags
	}
	if len(t.DefinedTags) > 0 {
		c.oci.DefinedTags = t.DefinedTags
	}
}

func (c *converter) infrastructure(parent *yaml.Node, s section) error {
	if s.Type != "" && !strings.EqualFold(s.Type, "dataScienceJob") {
		return c.Errorf(parent, "the infrastructure is of type %q, and stint runs only dataScienceJob", s.Type)
	}
	if s.Spec == nil {
		return nil
	}
	var in infrastructure
	if err := c.open(parent, "infrastructure", s, &in); err != nil {
		return err
	}
	switch {
	case in.JobType != "" && in.JobType != "DEFAULT":
		return c.Errorf(s.Spec, "jobType is %q, and stint runs only DEFAULT", in.JobType)
	case in.JobInfrastructureType != "" && !strings.HasSuffix(in.JobInfrastructureType, "STANDALONE") && in.JobInfrastructureType != "MULTI_NODE":
		return c.Errorf(s.Spec, "jobInfrastructureType is %q, and stint runs only STANDALONE, ME_STANDALONE and MULTI_NODE", in.JobInfrastructureType)
	}
	o := c.oci
	c.spec.Name = cmp.Or(in.DisplayName, c.spec.Name)
	o.Project = cmp.Or(in.ProjectID, o.Project)
	o.Compartment = cmp.Or(in.CompartmentID, o.Compartment)
	o.Subnet = cmp.Or(in.SubnetID, o.Subnet)
	o.BlockStorageGB = cmp.Or(in.BlockStorageSize, in.BlockStorageSizeInGBs, o.BlockStorageGB)
	if in.LogGroupID != "" || in.LogID != "" {
		o.LogGroup = cmp.Or(in.LogGroupID, o.LogGroup)
		o.Log = in.LogID
	}
	if in.ShapeName != "" {
		o.Shape = in.ShapeName
		o.OCPUs = 0
		o.MemoryGB = 0
	}
	o.OCPUs = cmp.Or(in.ShapeConfigDetails.OCPUs, o.OCPUs)
	o.MemoryGB = cmp.Or(in.ShapeConfigDetails.MemoryInGBs, o.MemoryGB)
	if len(in.StorageMount) > 0 {
		o.Mounts = nil
	}
	for _, m := range in.StorageMount {
		o.Mounts = append(o.Mounts, job.OCIMount{Source: m.Src, Dest: m.Dest})
	}
	c.tags(in.tagKeys)
	return nil
}

// noticeOCIOnly names the settings that other targets ignore.
func (c *converter) noticeOCIOnly() {
	var parts []string
	o := c.oci
	for _, part := range []struct {
		name  string
		given bool
	}{
		{"shape", o.Shape != ""}, {"block storage", o.BlockStorageGB != 0}, {"subnet", o.Subnet != ""}, {"log group", o.LogGroup != ""},
		{"conda pack", o.Conda != ""}, {"storage mounts", len(o.Mounts) > 0}, {"outputUri", o.OutputURI != ""},
		{"tags", len(o.FreeformTags)+len(o.DefinedTags) > 0},
	} {
		if part.given {
			parts = append(parts, part.name)
		}
	}
	if len(parts) > 0 {
		c.noticef("these apply only on an OCI target: %s", strings.Join(parts, ", "))
	}
}
