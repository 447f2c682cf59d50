// Package agentparts carries stint's agent into a cluster, in ConfigMaps that jobs share.
package agentparts

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/cache"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// Uploader finds the agents on this machine and puts them in a cluster.
type Uploader struct {
	Progress *meter.Uploads
	API      *kube.Client
	Programs driver.Programs
	// StateDir caches their names and sizes, so that the programs are rarely read.
	StateDir string
}

// Agent is an agent, compressed and cut into ConfigMaps that all jobs of a namespace share.
type Agent struct {
	Arch string
	// Name has the hash of the content in it.
	Name  string
	Count int
	// content compresses the program, which is only needed to upload or check a part.
	content func() ([]byte, error)
}

func (a *Agent) PartName(i int) string { return fmt.Sprintf("%s-%d", a.Name, i) }
func (a *Agent) partKey(i int) string  { return fmt.Sprintf("agent-%s-%02d", a.Arch, i) }

// NameOf returns the name of the agent that a part belongs to.
func NameOf(part string) string { return part[:max(strings.LastIndexByte(part, '-'), 0)] }

// Find returns the agent for an architecture, or with none given for each that is installed.
func (c *Uploader) Find(arch string) ([]*Agent, error) {
	wanted := []string{"amd64", "arm64"}
	if arch != "" {
		wanted = []string{arch}
	}
	agents := make([]*Agent, len(wanted))
	errs := make([]error, len(wanted))
	var wg sync.WaitGroup
	for i, arch := range wanted {
		wg.Go(func() { agents[i], errs[i] = c.find(arch) })
	}
	wg.Wait()
	agents = slices.DeleteFunc(agents, func(a *Agent) bool { return a == nil })
	if len(agents) == 0 {
		return nil, errs[0]
	}
	return agents, nil
}

func (c *Uploader) find(arch string) (*Agent, error) {
	program, err := c.Programs.Agent("linux", arch)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(program)
	if err != nil {
		return nil, err
	}
	agent := &Agent{Arch: arch, content: sync.OnceValues(func() ([]byte, error) { return compress(program) })}
	file := cache.File(c.StateDir, "agent", fmt.Sprint(program, info.Size(), info.ModTime().UnixNano()))
	if cache.Read(file, agent) && agent.Count > 0 {
		return agent, nil
	}
	content, err := agent.content()
	if err != nil {
		return nil, err
	}
	agent.Name = agentName(content)
	agent.Count = (len(content) + kube.PartSize - 1) / kube.PartSize
	cache.Write(file, agent)
	return agent, nil
}

func agentName(content []byte) string {
	return fmt.Sprintf("stint-agent-%.12x", sha256.Sum256(content))
}

func compress(program string) ([]byte, error) {
	data, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err = w.Write(data)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

// Upload makes sure that the namespace has the agents' parts. A part is
// immutable, so its content is compared once, and after that only its UID. A new part gets the labels, for a site's policy.
func (c *Uploader) Upload(ctx context.Context, namespace string, agents []*Agent, labels map[string]string) error {
	present, err := c.API.ListMetadata(ctx, kube.ConfigMaps.Path(namespace), layout.LabelPart+"="+layout.PartAgent)
	if err != nil {
		return err
	}
	labels = merge.Maps(labels, map[string]string{layout.LabelManagedBy: layout.ManagedBy, layout.LabelPart: layout.PartAgent})
	return parallel.Each(ctx, agents, func(ctx context.Context, agent *Agent) error { return c.upload(ctx, namespace, agent, labels, present) })
}

func (c *Uploader) upload(ctx context.Context, namespace string, agent *Agent, labels map[string]string, present []metav1.PartialObjectMetadata) (err error) {
	file := cache.File(c.StateDir, "checked", namespace+"/"+agent.Name)
	var checked []types.UID
	cache.Read(file, &checked)
	uids := make([]types.UID, agent.Count)
	progress := c.Progress.Begin(int64(agent.Count) * kube.PartSize)
	defer progress.End()
	for i := range uids {
		progress.Reach(int64(i) * kube.PartSize)
		at := slices.IndexFunc(present, func(p metav1.PartialObjectMetadata) bool { return p.Name == agent.PartName(i) })
		if at >= 0 && slices.Contains(checked, present[at].UID) {
			uids[i] = present[at].UID
			continue
		}
		uids[i], err = c.uploadPart(ctx, namespace, agent, labels, i, at >= 0)
		if err != nil {
			return err
		}
	}
	if !slices.Equal(uids, checked) {
		cache.Write(file, uids)
	}
	return nil
}

func (c *Uploader) uploadPart(ctx context.Context, namespace string, agent *Agent, labels map[string]string, i int, exists bool) (types.UID, error) {
	content, err := agent.content()
	if err != nil {
		return "", err
	}
	if agentName(content) != agent.Name {
		return "", fmt.Errorf("the agent for %s changed while it was being sent: try again", agent.Arch)
	}
	data := content[i*kube.PartSize : min((i+1)*kube.PartSize, len(content))]
	var part corev1.ConfigMap
	if !exists {
		err = c.API.Create(ctx, kube.ConfigMaps.Path(namespace), corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: agent.PartName(i), Labels: labels},
			Immutable:  new(true),
			BinaryData: map[string][]byte{agent.partKey(i): data},
		}, &part)
	}
	if exists || errors.Is(err, job.ErrExists) {
		err = c.API.Do(ctx, kube.Request{Path: kube.ConfigMaps.Path(namespace, agent.PartName(i)), Accept: kube.AcceptProtobuf}, &part)
	}
	if exists && errors.Is(err, job.ErrNotFound) {
		// A prune has deleted it since it was listed.
		return c.uploadPart(ctx, namespace, agent, labels, i, false)
	}
	if err != nil {
		return "", fmt.Errorf("sending the agent: %w", err)
	}
	if part.Immutable == nil || !*part.Immutable || len(part.Data)+len(part.BinaryData) != 1 || !bytes.Equal(part.BinaryData[agent.partKey(i)], data) {
		return "", job.Errorf(job.ErrState, "ConfigMap %s does not hold the part of stint's agent that its name promises: find out who made it, then delete it", part.Name)
	}
	return part.UID, nil
}

// Download returns a part in the form in which it can be created again, or nil if it is gone.
func (c *Uploader) Download(ctx context.Context, namespace, name string) (*corev1.ConfigMap, error) {
	var part corev1.ConfigMap
	err := c.API.Do(ctx, kube.Request{Path: kube.ConfigMaps.Path(namespace, name), Accept: kube.AcceptProtobuf}, &part)
	if err != nil {
		return nil, ignore.Errors(err, job.ErrNotFound)
	}
	part.ObjectMeta = metav1.ObjectMeta{Name: name, Labels: part.Labels}
	return &part, nil
}
