package lifecycle

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
)

// PlanFile returns the name of a job's plan in the tree.
func PlanFile(id string) string { return path.Join(jobdir.Job(id), jobdir.PlanFile) }

// Delivery is what an agent needs to find in the store.
type Delivery struct {
	Request *driver.Request
	Plan    *plan.Plan
	Agents  []Agent
}

// Shared implements [Deliverer] with the bundles and agents.
func (d *Delivery) Shared() []SharedFile {
	var files []SharedFile
	for _, bundle := range d.Request.Bundles {
		files = append(files, SharedFile{Name: jobdir.Bundle(bundle.Digest), Digest: bundle.Digest, Size: bundle.Size, Write: bundle.Pack})
	}
	for _, agent := range d.Agents {
		write := func(_ context.Context, w io.Writer) error { return copyFile(w, agent.file) }
		files = append(files, SharedFile{Name: agent.Name, Write: write})
	}
	return files
}

// Own implements [Deliverer] with the plan and any secrets. The plan is what keeps [Collect] from removing the job's shared files.
func (d *Delivery) Own() ([]storage.Step, error) {
	encoded, err := d.storedPlan().Encode()
	if err != nil {
		return nil, err
	}
	steps := []storage.Step{{Op: storage.StepPut, Name: PlanFile(d.Request.Spec.ID), Data: encoded}}
	if len(d.Request.Secrets) == 0 {
		return steps, nil
	}
	secrets, err := json.Marshal(plan.Private{Secrets: d.Request.Secrets})
	for _, name := range secretsFiles(d.Plan) {
		steps = append(steps, storage.Step{Op: storage.StepPut, Name: name, Data: secrets})
	}
	return steps, err
}

func (d *Delivery) storedPlan() *plan.Plan {
	stored := *d.Plan
	stored.Version = plan.Version
	for _, agent := range d.Agents {
		stored.Agents = append(stored.Agents, agent.Name)
	}
	return &stored
}

// Operation is one request of a dry run.
type Operation struct {
	Operation string `json:"operation"`
	Body      any    `json:"body"`
	// Uploads are made before the request.
	Uploads []Upload `json:"uploads,omitempty"`
}

// Upload is one object of a dry run.
type Upload struct {
	URI string `json:"uri"`
	// Content is the object itself, or a few words on what it is.
	Content any `json:"content"`
}

// Preview describes what a submit writes, with the secrets' values hidden. uri locates a name in the store.
func (d *Delivery) Preview(uri func(name string) string) []Upload {
	req := d.Request
	uploads := []Upload{{uri(PlanFile(req.Spec.ID)), d.storedPlan()}}
	for _, agent := range d.Agents {
		uploads = append(uploads, Upload{uri(agent.Name), "stint's agent, unless it is there"})
	}
	for _, bundle := range req.Bundles {
		uploads = append(uploads, Upload{uri(jobdir.Bundle(bundle.Digest)), fmt.Sprintf("an archive of %d bytes of files, unless it is there", bundle.Size)})
	}
	if len(req.Secrets) > 0 {
		hidden := map[string]string{}
		for name := range req.Secrets {
			hidden[name] = "(hidden)"
		}
		for _, name := range secretsFiles(d.Plan) {
			uploads = append(uploads, Upload{uri(name), plan.Private{Secrets: hidden}})
		}
	}
	return uploads
}

const agentsDir = "agents"

// Agent is a build of stint-agent that reaches its nodes through the bucket.
type Agent struct {
	// Name is its place in the tree. That goes by its content, so it is uploaded once and a queued job keeps its own.
	Name string
	file string
}

// FindAgent returns the installed agent for Linux nodes of an architecture.
func FindAgent(programs driver.Programs, goarch string) (Agent, error) {
	file, err := programs.Agent("linux", goarch)
	if err != nil {
		return Agent{}, err
	}
	hash := sha256.New()
	err = copyFile(hash, file)
	return Agent{Name: fmt.Sprintf("%s/%x/stint-agent", agentsDir, hash.Sum(nil)[:16]), file: file}, err
}

func isAgent(name string) bool {
	digest := path.Base(path.Dir(name))
	return name == path.Join(agentsDir, digest, "stint-agent") && len(digest) == 32 && strings.Trim(digest, "0123456789abcdef") == ""
}

func copyFile(w io.Writer, name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// secretsDir holds a folder for each job with secrets. They lie apart, so that a bucket's policy can guard them and expire them.
const secretsDir = "secrets"

// SecretsFile returns the name of a job's secrets.
func SecretsFile(id string) string { return path.Join(secretsDir, id, "job.json") }

// TrialSecretsFile returns the name of one trial's own copy of its sweep's secrets. See [plan.Site.ErasePrivateEarly].
func TrialSecretsFile(sweep, trial string) string {
	return path.Join(secretsDir, sweep, "trial-"+trial+".json")
}

// secretsFiles returns the files from which a plan's agents read their secrets.
func secretsFiles(p *plan.Plan) []string {
	if p.Spec.Sweep == nil || !p.Site.ErasePrivateEarly {
		return []string{SecretsFile(p.Spec.ID)}
	}
	names := make([]string, p.Spec.Sweep.Len())
	for i := range names {
		names[i] = TrialSecretsFile(p.Spec.ID, strconv.Itoa(i))
	}
	return names
}

func (js *Jobs[R]) eraseSecrets(ctx context.Context, j *Job[R]) error {
	if js.SecretsPath != nil {
		return j.Store.Remove(ctx, js.SecretsPath(j.ID))
	}
	return EraseSecrets(ctx, j.Store, j.ID)
}

// EraseSecrets removes the secrets of a job or sweep.
func EraseSecrets(ctx context.Context, store storage.Store, id string) error {
	return storage.EraseFolder(ctx, store, path.Join(secretsDir, id))
}
