package job

// Spec describes a job in words that mean the same on every backend.
// The zero value of a field means that it was not asked for.
type Spec struct {
	// ID is the job's identifier. Leave it out to have one made. An ID that is in use is refused.
	ID string `json:"id,omitempty"`
	// Name is any printable text up to 255 characters. It need not be unique.
	Name string `json:"name,omitempty"`
	// Labels are for finding the job again.
	Labels map[string]string `json:"labels,omitempty"`

	// Command is a list of arguments, or one string that is a script for `sh -e`.
	// With Python set, it holds the arguments only.
	Command Command `json:"command,omitzero"`
	// Entrypoint is a wrapper that is put in front of the command.
	Entrypoint []string `json:"entrypoint,omitempty"`
	// Python runs a module or a function, or extends the import path.
	Python *Python `json:"python,omitempty"`
	// Notebook runs a Jupyter notebook in place of a command.
	Notebook *Notebook `json:"notebook,omitempty"`
	// Sbatch holds the #SBATCH lines of the script that Command names. stint fills it in when it reads the script.
	Sbatch *Sbatch `json:"sbatch,omitempty"`

	// Workdir is the folder whose snapshot the job runs in. The default is the current one.
	Workdir string `json:"workdir,omitempty"`
	// NoWorkdir starts the job in an empty folder.
	NoWorkdir bool `json:"noWorkdir,omitempty"`
	// InPlace runs the job in Workdir itself, with no snapshot.
	InPlace bool `json:"inPlace,omitempty"`
	// Git runs the job in a clone of a repository in place of a snapshot.
	Git *Git `json:"git,omitempty"`
	// Inputs are data that the snapshot leaves out.
	Inputs []Input `json:"inputs,omitempty"`
	// Keep narrows the results to files that match these globs. If any glob matches nothing, all are kept.
	Keep []string `json:"keep,omitempty"`
	// NoResults says that no files are wanted back, so none are kept. Kubernetes without storage requires it for a detached job.
	NoResults bool `json:"noResults,omitempty"`
	// Output is a folder or URI that also receives the results.
	Output string `json:"output,omitempty"`
	// Resume names a job whose results and checkpoints this one starts from.
	Resume string `json:"resume,omitempty"`

	// Image is the container image.
	Image string `json:"image,omitempty"`
	// Conda is a conda environment: a name, a prefix or an environment file.
	Conda string `json:"conda,omitempty"`
	// Deps is the file that the job's Python environment is built from: uv.lock, pixi.lock, pyproject.toml, a requirements
	// file or a script with a PEP 723 block. auto finds the file, and none turns the default off. By default a remote job
	// with no image, conda environment or setup uses the project's lock file or the script's block.
	Deps string `json:"deps,omitempty"`
	// DepsGroups are dependency groups to install, beside the project's default ones.
	DepsGroups []string `json:"depsGroups,omitempty"`
	// DepsExtras are optional dependencies to install.
	DepsExtras []string `json:"depsExtras,omitempty"`
	// DepsPackage is the member of a uv workspace to install in place of its root.
	DepsPackage string `json:"depsPackage,omitempty"`
	// DepsEnv is the pixi environment to use in place of the default one.
	DepsEnv string `json:"depsEnv,omitempty"`
	// PackageIndex is the URL of a mirror of PyPI that the target can reach.
	PackageIndex string `json:"packageIndex,omitempty"`
	// CondaMirror is the URL that stands for https://conda.anaconda.org on the target.
	CondaMirror string `json:"condaMirror,omitempty"`
	// Setup holds shell commands that run before the command, on every node.
	// What they export reaches the command.
	Setup []string `json:"setup,omitempty"`
	// Env holds environment variables. They are shown with the job; use Secrets for credentials.
	Env map[string]string `json:"env,omitempty"`
	// EnvFiles are files of K=V lines. Env wins over them.
	EnvFiles []string `json:"envFiles,omitempty"`
	// Secrets names variables whose values come from the submitter's environment.
	Secrets []string `json:"secrets,omitempty"`
	// SecretFiles are files of K=V lines whose values are secrets.
	SecretFiles []string `json:"secretFiles,omitempty"`

	// Resources is the size of each node.
	Resources Resources `json:"resources,omitzero"`
	// Nodes is a count, or MIN:MAX for an elastic job. With Roles it counts the workers.
	Nodes Nodes `json:"nodes,omitzero"`
	// ProcsPerNode is how many processes the framework starts on a node.
	// The default is one for each GPU, or one.
	ProcsPerNode int `json:"procsPerNode,omitempty"`
	// Framework starts the processes and connects the nodes: pytorch, tensorflow, mpi, horovod, deepspeed, spark, dask or jax.
	Framework Framework `json:"framework,omitempty"`
	// Roles splits the job into groups of replicas that differ.
	Roles []Role `json:"roles,omitempty"`
	// StartTimeout is how long replicas wait for each other at the start. The default is 10m.
	StartTimeout Duration `json:"startTimeout,omitempty"`

	// Queue is the queue, or Slurm partition, to wait in.
	Queue string `json:"queue,omitempty"`
	// Priority orders waiting jobs, higher first.
	Priority *int `json:"priority,omitempty"`
	// Share is the fair-share account that the job's use counts against.
	Share string `json:"share,omitempty"`
	// Hold keeps the job from starting until it is released.
	Hold bool `json:"hold,omitempty"`
	// After names jobs that must succeed first. If one does not, this job is skipped.
	After []string `json:"after,omitempty"`
	// Timeout limits each attempt, counted from the start of the command.
	Timeout Duration `json:"timeout,omitempty"`
	// Grace is the time between SIGTERM and SIGKILL. The default is 30s.
	Grace *Duration `json:"grace,omitempty"`
	// Retries is how many times a failed attempt is run again.
	Retries int `json:"retries,omitempty"`
	// Retry says which failures are retried, and after what wait.
	Retry Retry `json:"retry,omitzero"`
	// UntilDone runs the job again each time that it reaches its time limit, without spending a retry.
	// Three such attempts in a row with no progress end it.
	UntilDone bool `json:"untilDone,omitempty"`
	// HangTimeout fails an attempt that prints nothing for this long.
	HangTimeout Duration `json:"hangTimeout,omitempty"`
	// Watchdog holds rules on the log that fail an attempt as Hung.
	Watchdog []LogRule `json:"watchdog,omitempty"`
	// Sweep runs the job once for each set of parameters.
	Sweep *Sweep `json:"sweep,omitempty"`
	// Notify sends a notification when the job ends.
	Notify *Notify `json:"notify,omitempty"`
	// Interactive gives rank 0 a terminal to attach to.
	Interactive bool `json:"interactive,omitempty"`

	// Metrics holds regular expressions that pick training curves from the log.
	// Each named group is one curve. name=value pairs and JSON lines need none.
	Metrics []string `json:"metrics,omitempty"`
	// TensorBoard serves this log folder while the job runs.
	TensorBoard string `json:"tensorboard,omitempty"`
	// Model registers the job's result with MLflow when it succeeds.
	Model *Model `json:"model,omitempty"`

	// Kubernetes holds settings that only Kubernetes targets read.
	Kubernetes *Kubernetes `json:"kubernetes,omitempty"`
	// Slurm holds settings that only Slurm targets read.
	Slurm *Slurm `json:"slurm,omitempty"`
	// AWS holds settings that only AWS Batch targets read.
	AWS *AWS `json:"aws,omitempty"`
	// OCI holds settings that only OCI Data Science targets read.
	OCI *OCI `json:"oci,omitempty"`

	// Native is a backend's own job description, submitted as it is.
	Native *Native `json:"-"`
}

// Sections returns a Spec that holds only the settings for single backends.
func (s *Spec) Sections() Spec {
	return Spec{Kubernetes: s.Kubernetes, Slurm: s.Slurm, AWS: s.AWS, OCI: s.OCI}
}

// Resources is the size of one node.
type Resources struct {
	// CPUs is a number of cores, which may be a fraction.
	CPUs float64 `json:"cpus,omitempty"`
	// Memory is a size such as 16Gi.
	Memory Bytes `json:"memory,omitempty"`
	// Disk is the scratch space, a size such as 100Gi.
	Disk Bytes `json:"disk,omitempty"`
	// GPUs is a number of devices. Without it the job sees none.
	GPUs int `json:"gpus,omitempty"`
	// GPUType is a kind of GPU that the target knows, such as a100.
	GPUType string `json:"gpuType,omitempty"`
	// InstanceType is a cloud's instance type or shape.
	InstanceType string `json:"instanceType,omitempty"`
}

// Python selects what Python runs. Module and Function exclude each other.
type Python struct {
	// Module runs as `python -m` would run it.
	Module string `json:"module,omitempty"`
	// Function is FILE:FUNCTION. It is given `--key value` arguments as keywords.
	Function string `json:"function,omitempty"`
	// Path holds folders to add to the import path.
	Path []string `json:"path,omitempty"`
}

// Notebook is a Jupyter notebook to execute. The executed copy is a result even when it fails.
type Notebook struct {
	// Path is the notebook's file.
	Path string `json:"path"`
	// Parameters override the cell tagged "parameters".
	Parameters map[string]string `json:"parameters,omitempty"`
	// ExcludeTags leaves out the cells with these tags.
	ExcludeTags []string `json:"excludeTags,omitempty"`
}

// Model names an MLflow registered model that gains a version.
type Model struct {
	// Name is the registered model's name.
	Name string `json:"name"`
	// Path is the file or folder among the results that holds the model. The default is all of them.
	Path string `json:"path,omitempty"`
	// TrackingURI is the MLflow server. The default is the job's MLFLOW_TRACKING_URI.
	TrackingURI string `json:"trackingUri,omitempty"`
}

// Native is a job in a backend's own format.
type Native struct {
	Format NativeFormat
	// Source names the file, for messages.
	Source string
	// Data is the file's text, as UTF-8.
	Data []byte
}

// String describes the file for messages.
func (n *Native) String() string {
	if n.Format == NativeSageMaker {
		return "a SageMaker request (" + n.Source + ")"
	}
	return "a Kubernetes manifest (" + n.Source + ")"
}

// NativeFormat names a backend's own job format.
type NativeFormat string

// The native formats.
const (
	NativeKubernetes NativeFormat = "kubernetes"
	NativeSageMaker  NativeFormat = "sagemaker"
)
