package kubernetes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/job"
)

// partSize keeps a ConfigMap or Secret under the limit of 1 MiB.
const partSize = 1000 << 10

// agentParts is an agent, compressed and cut into ConfigMaps that all jobs of a namespace share.
type agentParts struct {
	Arch string
	// Name has the hash of the content in it.
	Name  string
	Count int
	// content compresses the program, which is only needed to upload or check a part.
	content func() ([]byte, error)
}

func (a *agentParts) partName(i int) string { return fmt.Sprintf("%s-%d", a.Name, i) }
func (a *agentParts) partKey(i int) string  { return fmt.Sprintf("agent-%s-%02d", a.Arch, i) }

// findAgents returns the agent for an architecture, or with none given for each that is installed.
func (c *cluster) findAgents(arch string) ([]*agentParts, error) {
	wanted := []string{"amd64", "arm64"}
	if arch != "" {
		wanted = []string{arch}
	}
	agents, errs := make([]*agentParts, len(wanted)), make([]error, len(wanted))
	var wg sync.WaitGroup
	for i, arch := range wanted {
		wg.Go(func() { agents[i], errs[i] = c.findAgent(arch) })
	}
	wg.Wait()
	if agents = slices.DeleteFunc(agents, func(a *agentParts) bool { return a == nil }); len(agents) == 0 {
		return nil, errs[0]
	}
	return agents, nil
}

func (c *cluster) findAgent(arch string) (*agentParts, error) {
	program, err := c.target.Programs.Agent("linux", arch)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(program)
	if err != nil {
		return nil, err
	}
	agent := &agentParts{Arch: arch, content: sync.OnceValues(func() ([]byte, error) { return compress(program) })}
	cache := cacheFile(c.target.StateDir, "agent", fmt.Sprint(program, info.Size(), info.ModTime().UnixNano()))
	if readCache(cache, agent) && agent.Count > 0 {
		return agent, nil
	}
	content, err := agent.content()
	if err != nil {
		return nil, err
	}
	agent.Name, agent.Count = agentName(content), (len(content)+partSize-1)/partSize
	writeCache(cache, agent)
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

// deliverAgents makes sure that the namespace has the agents' parts. A part is
// immutable, so one that was checked is known again by its UID alone.
func (c *cluster) deliverAgents(ctx context.Context, namespace string, agents []*agentParts) error {
	present, err := c.api.listMetadata(ctx, configMapResource.path(namespace), labelPart+"="+partAgent)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, agent := range agents {
		group.Go(func() error {
			cache := cacheFile(c.target.StateDir, "checked", namespace+"/"+agent.Name)
			var checked []types.UID
			if readCache(cache, &checked); len(checked) != agent.Count {
				checked = make([]types.UID, agent.Count)
			}
			changed := false
			for i := range checked {
				name := agent.partName(i)
				at := slices.IndexFunc(present, func(p metav1.PartialObjectMetadata) bool { return p.Name == name })
				if at >= 0 && present[at].UID == checked[i] {
					continue
				}
				uid, err := c.deliverPart(ctx, namespace, agent, i, at >= 0)
				if err != nil {
					return err
				}
				checked[i], changed = uid, true
			}
			if changed {
				writeCache(cache, checked)
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *cluster) deliverPart(ctx context.Context, namespace string, agent *agentParts, i int, exists bool) (types.UID, error) {
	content, err := agent.content()
	if err != nil {
		return "", err
	}
	if agentName(content) != agent.Name {
		return "", fmt.Errorf("the agent for %s changed while it was being sent: try again", agent.Arch)
	}
	data := content[i*partSize : min((i+1)*partSize, len(content))]
	var part corev1.ConfigMap
	if !exists {
		err = c.api.create(ctx, configMapResource.path(namespace), corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: agent.partName(i), Labels: map[string]string{labelManagedBy: managedBy, labelPart: partAgent}},
			Immutable:  new(true),
			BinaryData: map[string][]byte{agent.partKey(i): data},
		}, &part)
	}
	if exists || errors.Is(err, job.ErrExists) {
		err = c.api.do(ctx, request{path: configMapResource.path(namespace, agent.partName(i)), accept: acceptProtobuf}, &part)
	}
	if err != nil {
		return "", fmt.Errorf("sending the agent: %w", err)
	}
	if part.Immutable == nil || !*part.Immutable || len(part.Data)+len(part.BinaryData) != 1 || !bytes.Equal(part.BinaryData[agent.partKey(i)], data) {
		return "", job.Errorf(job.ErrState, "ConfigMap %s does not hold the part of stint's agent that its name promises: find out who made it, then delete it", part.Name)
	}
	return part.UID, nil
}
