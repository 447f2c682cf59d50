package lifecycle

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/job"
)

// PlanFile returns the name of a job's plan in the tree.
func PlanFile(id string) string { return path.Join(jobdir.Job(id), jobdir.PlanFile) }

// Delivery is what an agent needs to find in the store.
type Delivery struct {
	Request *driver.Request
	Plan    *plan.Plan
	Agents  []Agent
}

// Upload stores the bundles and agents that the store lacks.
func (d *Delivery) Upload(ctx context.Context, store storage.Store) error {
	for _, bundle := range d.Request.Bundles {
		pack := bundle.Pack
		if pack == nil {
			pack = func(context.Context, io.Writer) error {
				return job.Errorf(job.ErrNotFound, "the code or an input of %s is no longer in storage: submit the job again", d.Request.RetryOf)
			}
		}
		if err := putOnce(ctx, store, jobdir.Bundle(bundle.Digest), bundle.Size, pack); err != nil {
			return err
		}
	}
	for _, agent := range d.Agents {
		write := func(_ context.Context, w io.Writer) error { return copyFile(w, agent.file) }
		if err := putOnce(ctx, store, agent.Name, 0, write); err != nil {
			return err
		}
	}
	return nil
}

// Shared returns the names of the bundles and agents.
func (d *Delivery) Shared() []string {
	var names []string
	for _, bundle := range d.Request.Bundles {
		names = append(names, jobdir.Bundle(bundle.Digest))
	}
	for _, agent := range d.Agents {
		names = append(names, agent.Name)
	}
	return names
}

// Stage stores the plan and any secrets. The plan is what keeps [Collect] from removing the job's shared files.
func (d *Delivery) Stage(ctx context.Context, store storage.Store) error {
	encoded, err := d.storedPlan().Encode()
	if err != nil {
		return err
	}
	if err := store.Put(ctx, PlanFile(d.Request.Spec.ID), bytes.NewReader(encoded)); err != nil {
		return err
	}
	if len(d.Request.Secrets) == 0 {
		return nil
	}
	return parallel.Each(ctx, secretsFiles(d.Plan), func(ctx context.Context, name string) error {
		return jobdir.WriteJSON(ctx, store, name, plan.Private{Secrets: d.Request.Secrets})
	})
}

func (d *Delivery) storedPlan() *plan.Plan {
	stored := *d.Plan
	stored.Version = plan.Version
	for _, agent := range d.Agents {
		stored.Agents = append(stored.Agents, agent.Name)
	}
	return &stored
}

// putOnce stores what write makes under a name that identifies it, unless that is there already.
func putOnce(ctx context.Context, store storage.Store, name string, expectedSize int64, write func(context.Context, io.Writer) error) error {
	if exists, err := storage.Exists(ctx, store, name); exists || err != nil {
		return err
	}
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(ctx, w)
		w.CloseWithError(err)
		written <- err
	}()
	putErr := store.Put(ctx, name, parts.Expected{Reader: r, Size: expectedSize})
	r.Close()
	if err := <-written; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return putErr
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

// Preview describes what Upload and Stage write, with the secrets' values hidden. uri locates a name in the store.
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
