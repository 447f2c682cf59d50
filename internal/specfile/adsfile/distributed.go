package adsfile

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/job"
)

type nodeConfig struct {
	Env          *yaml.Node `json:"env"`
	StartOptions []string   `json:"startOptions"`
}

type nodeGroup struct {
	// Name is ignored. ADS names the group's runs with it, but here one run has every node.
	Name     string     `json:"name"`
	Image    string     `json:"image"`
	Replicas int        `json:"replicas"`
	Config   nodeConfig `json:"config"`
}

type cluster struct {
	Name    string `json:"name"`
	Image   string `json:"image"`
	WorkDir string `json:"workDir"`
	// Ephemeral is true of every stint job: the nodes end with the command.
	Ephemeral   *bool      `json:"ephemeral"`
	Config      nodeConfig `json:"config"`
	Main        *nodeGroup `json:"main"`
	Worker      *nodeGroup `json:"worker"`
	PS          *nodeGroup `json:"ps"`
	Certificate *yaml.Node `json:"certificate"`
}

type distributedRuntime struct {
	EntryPoint  string     `json:"entryPoint"`
	Args        []string   `json:"args"`
	Kwargs      string     `json:"kwargs"`
	Env         *yaml.Node `json:"env"`
	URI         string     `json:"uri"`
	Branch      string     `json:"branch"`
	Commit      string     `json:"commit"`
	GitSecretID string     `json:"gitSecretId"`
	CodeDir     string     `json:"codeDir"`
	PythonPath  string     `json:"pythonPath"`
}

func (c *converter) distributed(n *yaml.Node) error {
	var d struct {
		Infrastructure section `json:"infrastructure"`
		Cluster        section `json:"cluster"`
		Runtime        section `json:"runtime"`
	}
	if err := c.decode(n, &d); err != nil {
		return err
	}
	var nodes cluster
	var r distributedRuntime
	if err := cmp.Or(c.infrastructure(n, d.Infrastructure), c.open(n, "cluster", d.Cluster, &nodes), c.open(n, "runtime", d.Runtime, &r)); err != nil {
		return err
	}
	c.spec.Framework = job.Framework(strings.ToLower(d.Cluster.Kind))
	switch {
	case !slices.Contains([]job.Framework{job.PyTorch, job.TensorFlow, job.Horovod, job.Dask}, c.spec.Framework):
		return c.Errorf(n, "the cluster is of kind %q, and stint starts pytorch, tensorflow, horovod and dask", d.Cluster.Kind)
	case nodes.Certificate != nil:
		return c.Errorf(nodes.Certificate, "stint does not set up TLS between the nodes: remove certificate to run without it")
	case nodes.Ephemeral != nil && !*nodes.Ephemeral:
		return c.Errorf(d.Cluster.Spec, "the nodes end with the command, so ephemeral cannot be false")
	case nodes.Main == nil:
		return c.Errorf(d.Cluster.Spec, "the cluster needs a main")
	}
	c.spec.Name = cmp.Or(nodes.Name, c.spec.Name)
	if err := cmp.Or(c.cluster(d.Cluster.Spec, nodes, r.Env), c.entryPoint(d.Runtime, r)); err != nil {
		return err
	}
	c.noticef("stint starts %s itself, so the image's ADS start-up code and SYNC_ARTIFACTS are not used; `stint pull` fetches what the job writes in its working directory", c.spec.Framework)
	c.noticeOCIOnly()
	return nil
}

func (c *converter) cluster(at *yaml.Node, nodes cluster, runtimeEnv *yaml.Node) error {
	own := map[string]string{"OCI__CLUSTER_TYPE": strings.ToUpper(string(c.spec.Framework)), "OCI__WORKER_COUNT": "0"}
	if nodes.WorkDir != "" {
		own["OCI__WORK_DIR"] = nodes.WorkDir
	}
	options := nodes.Config.StartOptions
	image := nodes.Image
	c.spec.Roles = nil
	c.spec.Nodes = job.Nodes{}
	for i, group := range []*nodeGroup{nodes.Main, nodes.Worker, nodes.PS} {
		if group == nil {
			continue
		}
		role := job.Role{Name: []string{job.RoleMain, job.RoleWorker, job.RolePS}[i], Count: max(group.Replicas, 1)}
		if role.Name != job.RoleMain {
			own["OCI__"+strings.ToUpper(role.Name)+"_COUNT"] = strconv.Itoa(role.Count)
		} else if role.Count > 1 {
			c.noticef("main has one replica, not %d, as in ADS", role.Count)
			role.Count = 1
		}
		env, envErr := c.env(group.Config.Env)
		roleImage, imageErr := c.image(at, group.Image)
		if err := cmp.Or(envErr, imageErr); err != nil {
			return err
		}
		role.Image = roleImage
		role.Env = merge.Maps(env, map[string]string{"OCI__MODE": strings.ToUpper(role.Name)})
		options = slices.Concat(options, group.Config.StartOptions)
		image = cmp.Or(image, group.Image)
		c.spec.Roles = append(c.spec.Roles, role)
	}
	if len(options) > 0 {
		c.noticef("startOptions are not used (%s): stint chooses the launcher's options, and --procs-per-node sets the processes", strings.Join(options, " "))
	}
	below, belowErr := c.env(nodes.Config.Env)
	above, aboveErr := c.env(runtimeEnv)
	image, imageErr := c.image(at, image)
	c.spec.Image = cmp.Or(image, c.spec.Image)
	c.spec.Env = merge.Maps(c.spec.Env, below, own, above)
	return cmp.Or(belowErr, aboveErr, imageErr)
}

// image looks up @image in the config.ini that `ads opctl distributed-training build-image` writes.
func (c *converter) image(at *yaml.Node, image string) (string, error) {
	if !strings.HasPrefix(image, "@") {
		return image, nil
	}
	file, _ := c.findLocal("config.ini")
	text, _ := textfile.Load(file, job.MiB) // without it there are no values
	values := map[string]string{}
	inMain := false
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			inMain = line == "[main]"
		} else if name, value, ok := strings.Cut(line, "="); ok && inMain {
			values[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	if values["registry"] != "" && values["tag"] != "" {
		return values["registry"] + ":" + values["tag"], nil
	}
	return "", c.Errorf(at, "the image %q is looked up in config.ini, and none here or beside this file has it: write the image's name in its place", image)
}

func (c *converter) entryPoint(s section, r distributedRuntime) error {
	// ADS joins the arguments with spaces, and a shell splits them again.
	args, err := shell.Split(strings.Join(append(r.Args, r.Kwargs), " "))
	if err != nil {
		return c.Errorf(s.Spec, "args: %w", err)
	} else if r.EntryPoint == "" {
		return c.Errorf(s.Spec, "the runtime needs an entryPoint")
	}
	codeDir := path.Clean(cmp.Or(r.CodeDir, "/code"))
	entry := strings.TrimPrefix(path.Clean(r.EntryPoint), codeDir+"/")
	local, _ := c.findLocal(entry)
	switch {
	case s.Type == "git":
		err = c.git(s.Spec, r.URI, cmp.Or(r.Commit, r.Branch), r.GitSecretID)
	case s.Type == "remote":
		_, err = c.source(s.Spec, r.URI, "")
	case local != "" && filepath.IsLocal(entry):
		c.setWorkdir(filepath.Clean(strings.TrimSuffix(local, entry)))
		c.noticef("the job runs %s from a copy of this folder, not from %s in the image", entry, codeDir)
	default:
		c.setWorkdir("")
		if !path.IsAbs(entry) {
			entry = path.Join(codeDir, entry)
		}
		c.noticef("the entry point is not in this folder, so the job runs %s in the image", entry)
	}
	if r.PythonPath != "" {
		c.spec.Python = &job.Python{Path: strings.Split(r.PythonPath, ":")}
	}
	program := []string{entry}
	if path.Ext(entry) == ".py" {
		program = []string{"python3", entry}
	}
	c.spec.Command = job.Args(append(program, args...)...)
	return err
}
