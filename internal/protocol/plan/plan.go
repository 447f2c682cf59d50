// Package plan defines the one file that tells an agent what to run. Arguments
// and environment travel in it, so no shell or backend can change them.
package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/job"
)

// Version is the version of the plan, and so of the protocol between stint and its agent.
const Version = 2

// Protocol is what `stint-agent version` prints. The agent's file holds this
// text, so one for another machine can be checked without running it.
const Protocol = "stint-agent protocol 2"

// Plan is the same for every replica, attempt and trial of a job. It holds no secret.
type Plan struct {
	Version int      `json:"version"`
	Spec    job.Spec `json:"spec"`
	// Code names the bundles to unpack.
	Code job.Code `json:"code,omitzero"`
	// Links maps paths in the working directory to the absolute paths that are
	// linked there. A driver that mounts or downloads an input names it here; the
	// agent itself fetches the s3:// and links the remote: inputs that are left.
	Links map[string]string `json:"links,omitempty"`
	// Large names the top-level folders of Code.Linked that are too large to copy, and then
	// the links in them that lead to other folders. They get an overlay, or in a container are mounted read-only.
	Large []string `json:"large,omitempty"`
	// Agents names the builds of the agent in the job's storage that the job starts from, so that prune keeps them.
	Agents []string `json:"agents,omitempty"`
	// Target is the target's name, for notifications.
	Target string `json:"target,omitempty"`
	Site   Site   `json:"site"`
}

// IsLarge reports whether a path from the working directory lies in one of the Large folders.
func (p *Plan) IsLarge(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	return slices.Contains(p.Large, top)
}

// Site is what a driver knows of the place where its agents run.
type Site struct {
	// Root is the folder that holds the jobdir tree that the agent works in.
	Root string `json:"root"`
	// Mirror is a folder or s3:// URI that keeps a copy of the job's tree when
	// Root does not last. The agent takes bundles, checkpoints and earlier
	// records from it, and copies to it while it runs and before its final record.
	Mirror string `json:"mirror,omitempty"`
	// S3 says how to reach s3:// URIs.
	S3 S3 `json:"s3,omitzero"`
	// ObjectStorage says which folders are mounted from OCI's buckets.
	ObjectStorage ObjectStorage `json:"objectStorage,omitzero"`
	// Bundles maps a digest to the files that, joined, hold that bundle, when it
	// is in neither Root nor Mirror.
	Bundles map[string][]string `json:"bundles,omitempty"`
	// CheckpointDir replaces the tree's checkpoint folder, where the backend keeps one itself.
	CheckpointDir string `json:"checkpointDir,omitempty"`

	// PrivateFile holds the job's [Private] as JSON. It is a path, or an s3:// URI.
	PrivateFile string `json:"privateFile,omitempty"`
	// ErasePrivate has rank 0 delete PrivateFile before the job's last record.
	// In a sweep the last trial does, if the trials share a Mirror.
	ErasePrivate bool `json:"erasePrivate,omitempty"`
	// ErasePrivateEarly has rank 0 delete PrivateFile, a path, as soon as every replica has read it, for
	// a backend that never starts an agent again. A sweep has a file for each trial, named with {{trial}}.
	ErasePrivateEarly bool `json:"erasePrivateEarly,omitempty"`

	// Platform tells the agent how to find its rank, trial and peers, and how its backend behaves.
	Platform Platform `json:"platform,omitempty"`
	// Leader is rank 0's HOST:PORT, with {{trial}} for the trial's number. When
	// neither it nor the Platform gives one, rank 0 takes a free port and leaves
	// its address in Root, which the replicas must then share.
	Leader string `json:"leader,omitempty"`
	// Operator means that a Kubernetes operator has set up the framework's
	// rendezvous, and the agents do not connect to each other.
	Operator bool `json:"operator,omitempty"`
	// Launcher, with Operator, is a program and its flags that replace torchrun and its rendezvous flags. It
	// outlives a failed worker, and the operator tells it when to restart the workers.
	Launcher []string `json:"launcher,omitempty"`

	// Container names the program that runs Spec.Image on this node: docker,
	// podman or apptainer. It is empty where the agent is already inside the image.
	Container string `json:"container,omitempty"`

	// SharesFolder means that the job was submitted on a machine whose files the nodes share, such as a login node.
	SharesFolder bool `json:"sharesFolder,omitempty"`
	// Activation, with SharesFolder, is the environment that was active in the submitter's shell.
	Activation Activation `json:"activation,omitzero"`

	// Limits, when set, are those of the job's processes, in place of the agent's own.
	Limits *limits.Limits `json:"limits,omitempty"`

	// FramedLog also writes the output and the records to standard output, in
	// the encoding of package logframe.
	FramedLog bool `json:"framedLog,omitempty"`
	// TerminationLog is a file that also receives the agent's last record.
	TerminationLog string `json:"terminationLog,omitempty"`
	// RetryInPlace has the agents run further attempts themselves. Without it
	// an agent runs one attempt and the backend starts the next.
	RetryInPlace bool `json:"retryInPlace,omitempty"`
	// Replacement, with RetryInPlace, is set if the backend replaces a replica whose agent exits with [ExitDisrupted].
	Replacement *Replacement `json:"replacement,omitempty"`
	// Notifies has rank 0 send the job's notification. In a sweep the last trial
	// does if the trials share a Mirror, and otherwise each sends its own.
	Notifies bool `json:"notifies,omitempty"`
	// Ephemeral means that Root disappears when the agent exits, and that there is no Mirror. An agent that has the only copy
	// of some files keeps running after its last record, until they are marked as pulled. It also copies the checkpoints to
	// the Spec's Output.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Attached, with Ephemeral, means that a client follows the job. The agent then waits up to [ClientPatience] for it to
	// fetch files that are also in the Output, or a log that is too long for the FramedLog to keep.
	Attached bool `json:"attached,omitempty"`
	// Linger, unless it is 0, limits how long an agent stays with the only copy.
	Linger job.Duration `json:"linger,omitempty"`
	// OnExit is a command that the agent starts, detached, as it leaves.
	OnExit []string `json:"onExit,omitempty"`
}

// Replacement is what a Kubernetes job needs in order to leave a faulty node.
type Replacement struct {
	// FromRank is the lowest rank that is replaced.
	FromRank int `json:"fromRank,omitempty"`
	// Submission and User are for the pod that keeps the job off the node. See package marker.
	Submission string `json:"submission"`
	User       int64  `json:"user"`
	// Labels, Annotations and Resources get that pod past the namespace's policies.
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Resources   json.RawMessage   `json:"resources,omitempty"`
	// FaultsFile is set if no storage keeps the job's history. A client lists the attempts that had a fault there.
	FaultsFile string `json:"faultsFile,omitempty"`
}

// FaultsFileOf returns the FaultsFile of a trial. A job that is no sweep is trial 0.
func (r *Replacement) FaultsFileOf(trial int) string {
	return fmt.Sprintf("%s.%d", r.FaultsFile, trial)
}

// Activation is what a shell gains when an environment is activated in it. It does not apply inside an image.
type Activation struct {
	// Path holds the folders to put first on PATH.
	Path []string `json:"path,omitempty"`
	// Env holds variables such as VIRTUAL_ENV.
	Env map[string]string `json:"env,omitempty"`
}

// ClientPatience is how long a client that follows a job tries to reconnect.
const ClientPatience = 10 * time.Minute

// Platform names the kind of place in which an agent runs. Package internal/agent/platform says what each means.
type Platform string

// The platforms. With none, the identity comes from the agent's flags alone.
const (
	Kubernetes Platform = "kubernetes"
	Slurm      Platform = "slurm"
	SageMaker  Platform = "sagemaker"
	OCI        Platform = "oci"
)

// S3 locates an S3 service. Credentials come from the agent's environment or [Private].
type S3 struct {
	// Endpoint is the URL of a compatible store, which is then addressed by path.
	Endpoint string `json:"endpoint,omitempty"`
	Region   string `json:"region,omitempty"`
}

// ObjectStorage lets an agent on OCI go past a mount to the bucket behind it, with the run's own credentials.
type ObjectStorage struct {
	Endpoint string  `json:"endpoint,omitempty"`
	Mounts   []Mount `json:"mounts,omitempty"`
}

// Mount is a part of a bucket that is mounted as a folder.
type Mount struct {
	Path string `json:"path"`
	URI  string `json:"uri"`
	// ForJob means that the user asked for the mount, so the job's command may write to it.
	ForJob bool `json:"forJob,omitempty"`
}

// Encode returns the plan as the agent reads it.
func (p *Plan) Encode() ([]byte, error) {
	versioned := *p
	versioned.Version = Version
	return json.Marshal(&versioned)
}

// Decode reads a plan, and refuses one of a later version.
func Decode(data []byte) (*Plan, error) {
	var p Plan
	err := json.Unmarshal(data, &p)
	if err != nil {
		// A later version may have changed any other field.
		var header struct{ Version int }
		_ = json.Unmarshal(data, &header)
		p.Version = header.Version
	}
	switch {
	case p.Version > Version:
		return nil, job.Errorf(job.ErrUnsupported,
			"the job's plan has version %d and this stint reads up to %d: upgrade stint and its agent", p.Version, Version)
	case err != nil:
		return nil, fmt.Errorf("the job's plan is damaged: %w", err)
	case p.Version < 1:
		return nil, errors.New("the job's plan is damaged: it has no version")
	}
	return &p, nil
}

// Private is the part of a job that only its agents may read. It has the version of its plan.
type Private struct {
	// Environ, when set, is the environment that the job starts from in place of the agent's own.
	Environ []string `json:"environ,omitempty"`
	// Exported is added to that environment. It holds what sbatch would have passed on from the submitter's shell.
	Exported map[string]string `json:"exported,omitempty"`
	// Secrets are added to the job's environment, except those named with [ReservedPrefix].
	Secrets map[string]string `json:"secrets,omitempty"`
}

// AddSecrets adds to env the secrets that are meant for the job's own commands.
func (p Private) AddSecrets(env map[string]string) {
	for name, value := range p.Secrets {
		if !strings.HasPrefix(name, ReservedPrefix) {
			env[name] = value
		}
	}
}

// Secrets that are for stint and not for the job's command.
const (
	ReservedPrefix = "STINT_"
	// KeySecret is the random key with which the agents of one job authenticate each other.
	KeySecret = "STINT_JOB_KEY"
	// WebhookSecret is the URL that a notification is posted to.
	WebhookSecret = "STINT_NOTIFY_WEBHOOK"
)

// Exit codes by which an agent asks its backend to restart it. Otherwise it exits with the code that `stint run` would. If
// the job itself exits with one of these, the agent exits with 1, and the record has the job's code.
const (
	// ExitDisrupted follows a preemption, the loss of a peer, or a fault of the node.
	ExitDisrupted = 213
	// ExitRetry follows a failure that the retry policy wants tried again.
	ExitRetry = 214
)
