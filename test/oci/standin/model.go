package standin

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// The wire formats are written out here, not taken from the SDK that is being tested.

// identity is what a job and a run are both created with.
type identity struct {
	ProjectID     string                    `json:"projectId"`
	CompartmentID string                    `json:"compartmentId"`
	DisplayName   string                    `json:"displayName,omitempty"`
	FreeformTags  map[string]string         `json:"freeformTags,omitempty"`
	DefinedTags   map[string]map[string]any `json:"definedTags,omitempty"`
}

// node is what one machine runs.
type node struct {
	Configuration  *configuration  `json:"jobConfigurationDetails,omitempty"`
	Infrastructure *infrastructure `json:"jobInfrastructureConfigurationDetails,omitempty"`
	Container      *container      `json:"jobEnvironmentConfigurationDetails,omitempty"`
}

type jobDetails struct {
	identity
	node
	Logging *logging    `json:"jobLogConfigurationDetails,omitempty"`
	Mounts  []mount     `json:"jobStorageMountConfigurationDetailsList,omitempty"`
	Nodes   *nodeGroups `json:"jobNodeConfigurationDetails,omitempty"`
}

type runDetails struct {
	identity
	JobID         string         `json:"jobId"`
	Configuration *configuration `json:"jobConfigurationOverrideDetails,omitempty"`
	Nodes         *nodeGroups    `json:"jobNodeConfigurationOverrideDetails,omitempty"`
}

type configuration struct {
	JobType    string            `json:"jobType"`
	Env        map[string]string `json:"environmentVariables,omitempty"`
	Arguments  string            `json:"commandLineArguments,omitempty"`
	MaxMinutes int               `json:"maximumRuntimeInMinutes,omitempty"`
}

type infrastructure struct {
	Type     string `json:"jobInfrastructureType"`
	Shape    string `json:"shapeName"`
	Disk     int    `json:"blockStorageSizeInGBs"`
	SubnetID string `json:"subnetId,omitempty"`
	Flexible *struct {
		OCPUs  float64 `json:"ocpus"`
		Memory float64 `json:"memoryInGBs"`
	} `json:"jobShapeConfigDetails,omitempty"`
}

type container struct {
	Type        string   `json:"jobEnvironmentType"`
	Image       string   `json:"image"`
	Entrypoint  []string `json:"entrypoint,omitempty"`
	Cmd         []string `json:"cmd,omitempty"`
	Digest      string   `json:"imageDigest,omitempty"`
	SignatureID string   `json:"imageSignatureId,omitempty"`
}

type logging struct {
	Enabled    bool   `json:"enableLogging"`
	AutoCreate bool   `json:"enableAutoLogCreation"`
	GroupID    string `json:"logGroupId,omitempty"`
	LogID      string `json:"logId,omitempty"`
}

type mount struct {
	Type          string `json:"storageType"`
	Name          string `json:"destinationDirectoryName"`
	Path          string `json:"destinationPath,omitempty"`
	Namespace     string `json:"namespace,omitempty"`
	Bucket        string `json:"bucket,omitempty"`
	Prefix        string `json:"prefix,omitempty"`
	MountTargetID string `json:"mountTargetId,omitempty"`
	ExportID      string `json:"exportId,omitempty"`
}

type nodeGroups struct {
	Type         string `json:"jobNodeType"`
	StartupOrder string `json:"startupOrder,omitempty"`
	MaxMinutes   int    `json:"maximumRuntimeInMinutes,omitempty"`
	Network      *struct {
		Type     string `json:"jobNetworkType"`
		SubnetID string `json:"subnetId,omitempty"`
	} `json:"jobNetworkConfiguration,omitempty"`
	Groups []struct {
		node
		Name           string `json:"name"`
		Replicas       int    `json:"replicas"`
		MinimumSuccess int    `json:"minimumSuccessReplicas,omitempty"`
	} `json:"jobNodeGroupConfigurationDetailsList"`
}

var shapes = []string{"VM.Standard.E3.Flex", "VM.Standard.E4.Flex", "VM.Standard2.4", "VM.GPU2.1", "VM.GPU.A10.1", "VM.GPU.A10.2"}

// problems collects broken rules.
type problems []error

func (p *problems) require(holds bool, format string, args ...any) {
	if !holds {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

func (p *problems) identity(id identity) {
	p.require(id.ProjectID != "" && id.CompartmentID != "", "projectId and compartmentId are required")
	p.require(utf8.RuneCountInString(id.DisplayName) <= 255, "displayName is longer than 255")
	p.require(len(id.FreeformTags) <= 10, "more than 10 freeformTags")
	for key, value := range id.FreeformTags {
		p.require(len(key) <= 100 && !strings.ContainsAny(key, ". ") && utf8.RuneCountInString(value) <= 256, "freeform tag %q is not valid", key)
	}
}

func (p *problems) configuration(c *configuration) {
	if c == nil {
		return
	}
	size := 0
	for name, value := range c.Env {
		size += utf8.RuneCountInString(name + value)
	}
	p.require(c.JobType == "DEFAULT", "jobType must be DEFAULT")
	p.require(size <= 20000, "environmentVariables are longer than 20000")
	p.require(utf8.RuneCountInString(c.Arguments) <= 4000, "commandLineArguments is longer than 4000")
	p.require(c.MaxMinutes >= 0 && c.MaxMinutes <= 43200, "maximumRuntimeInMinutes is over 43200")
}

func (p *problems) node(n node, types ...string) {
	p.configuration(n.Configuration)
	if c := n.Container; c != nil {
		p.require(c.Type == "OCIR_CONTAINER" && strings.Contains(c.Image, "ocir."), "the image must be in OCIR")
		p.require(len(strings.Join(slices.Concat(c.Entrypoint, c.Cmd), "")) < 2048, "cmd and entrypoint must be less than 2048 bytes")
	}
	in := n.Infrastructure
	if p.require(in != nil && n.Configuration != nil, "configuration and infrastructure are required"); in == nil {
		return
	}
	p.require(slices.Contains(types, in.Type), "jobInfrastructureType must be one of %s", types)
	p.require(slices.Contains(shapes, in.Shape), "Invalid shape %s", in.Shape)
	p.require(in.Disk >= 50 && in.Disk <= 10240, "blockStorageSizeInGBs must be from 50 to 10240")
	p.require((in.Type == "STANDALONE") == (in.SubnetID != ""), "subnetId goes with STANDALONE")
	p.require(strings.HasSuffix(in.Shape, ".Flex") == (in.Flexible != nil), "jobShapeConfigDetails goes with flexible shapes")
	p.require(in.Flexible == nil || in.Flexible.OCPUs >= 1 && in.Flexible.Memory >= in.Flexible.OCPUs, "ocpus or memoryInGBs is too small")
}

func (p *problems) nodeGroups(n *nodeGroups) {
	p.require(n.Type == "MULTI_NODE" && len(n.Groups) > 0, "jobNodeType must be MULTI_NODE, with a group")
	p.require(slices.Contains([]string{"", "IN_PARALLEL", "IN_ORDER"}, n.StartupOrder), "unknown startupOrder")
	p.require(n.Network == nil || (n.Network.Type == "CUSTOM_NETWORK") == (n.Network.SubnetID != ""), "subnetId goes with CUSTOM_NETWORK")
	for _, group := range n.Groups {
		p.require(group.Name != "" && group.Replicas >= max(group.MinimumSuccess, 1), "a node group needs a name and enough replicas")
		p.node(group.node, "MULTI_NODE")
	}
}

var mountName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_-]*$`)

func (d jobDetails) check() error {
	var p problems
	if p.identity(d.identity); d.Nodes != nil {
		p.require(d.node == node{}, "a multi-node job is configured in its node groups")
		p.nodeGroups(d.Nodes)
	} else {
		p.node(d.node, "STANDALONE", "ME_STANDALONE")
	}
	if l := d.Logging; l != nil && l.Enabled {
		p.require(l.GroupID == LogGroup && l.AutoCreate == (l.LogID == ""), "logging needs a log group, and a log or enableAutoLogCreation")
	}
	p.require(len(d.Mounts) <= 5, "more than 5 storage mounts")
	names := map[string]bool{}
	for _, m := range d.Mounts {
		p.require(mountName.MatchString(m.Name) && !names[m.Name], "destinationDirectoryName %q is not valid or not unique", m.Name)
		p.require(m.Type == "OBJECT_STORAGE" && m.Bucket != "" && m.Namespace != "" || m.Type == "FILE_STORAGE" && m.MountTargetID != "" && m.ExportID != "",
			"mount %s lacks its source", m.Name)
		names[m.Name] = true
	}
	return errors.Join(p...)
}

func (d runDetails) check(of jobDetails) error {
	var p problems
	p.identity(d.identity)
	if p.configuration(d.Configuration); d.Nodes != nil {
		p.nodeGroups(d.Nodes)
	}
	p.require(of.Nodes != nil && d.Configuration == nil || of.Nodes == nil && d.Nodes == nil, "the override does not suit the job's node type")
	return errors.Join(p...)
}
