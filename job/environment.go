package job

// Environment is the record of what a job ran with, in its latest attempt. What stint could not observe is left empty.
type Environment struct {
	// Python is the version of a Python that the job's command started, and PythonPath is its place on the node.
	Python     string `json:"python,omitempty"`
	PythonPath string `json:"pythonPath,omitempty"`
	// Packages maps each package that this Python could import to its version. The names are normalised, as in scikit-learn.
	Packages map[string]string `json:"packages,omitempty"`

	// GPUs has the model of each GPU that the replica held.
	GPUs []string `json:"gpus,omitempty"`
	// Driver is the version of the GPUs' driver, and CUDA is the newest version of CUDA that the driver supports.
	Driver string `json:"driver,omitempty"`
	CUDA   string `json:"cuda,omitempty"`

	// Replica names the replica that is described, and Host is its machine.
	Replica string `json:"replica,omitempty"`
	Host    string `json:"host,omitempty"`
	Image   string `json:"image,omitempty"`
	// Commit is the git commit of the job's code, and Dirty means that the code differed from it.
	Commit string `json:"commit,omitempty"`
	Dirty  bool   `json:"dirty,omitempty"`
}
