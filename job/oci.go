package job

// OCI holds the settings that only OCI Data Science targets read. What is left out comes from the target.
type OCI struct {
	// Job is the OCID of an existing job to start a further run of. The command is then its arguments.
	Job string `json:"job,omitempty"`
	// Compartment is the OCID of the compartment to run in.
	Compartment string `json:"compartment,omitempty"`
	// Project is the OCID of the Data Science project.
	Project string `json:"project,omitempty"`
	// Subnet is the OCID of the subnet to run in. Without one the service manages the network.
	Subnet string `json:"subnet,omitempty"`
	// LogGroup is the OCID of the log group that also receives the output.
	LogGroup string `json:"logGroup,omitempty"`
	// Log is the OCID of a log in that group. Without it the service makes one for each run.
	Log string `json:"log,omitempty"`

	// Shape is the compute shape, unless resources.instanceType gives one.
	Shape string `json:"shape,omitempty"`
	// OCPUs is the cores of a flexible shape, unless resources.cpus gives them.
	OCPUs float64 `json:"ocpus,omitempty"`
	// MemoryGB is the memory of a flexible shape, unless resources.memory gives it.
	MemoryGB float64 `json:"memoryGB,omitempty"`
	// BlockStorageGB is the size of the disk, unless resources.disk gives it. The default is 50.
	BlockStorageGB int `json:"blockStorageGB,omitempty"`

	// Conda is a conda pack: the slug of a service pack, or the oci:// URI of a published one.
	Conda string `json:"conda,omitempty"`
	// CondaRegion is where a published pack is kept. The default is the target's region.
	CondaRegion string `json:"condaRegion,omitempty"`
	// ImageDigest pins the container image.
	ImageDigest string `json:"imageDigest,omitempty"`
	// ImageSignature is the OCID of the signature that the image must bear.
	ImageSignature string `json:"imageSignature,omitempty"`
	// ImageEntrypoint gives the command to the image's own ENTRYPOINT, as its arguments. The job then runs without stint's agent.
	ImageEntrypoint bool `json:"imageEntrypoint,omitempty"`

	// Mounts are buckets and file systems to mount.
	Mounts []OCIMount `json:"mounts,omitempty"`
	// OutputURI is an oci:// folder that receives what is in OutputDir when the job succeeds.
	OutputURI string `json:"outputUri,omitempty"`
	// OutputDir is a folder among the results. The default is all of them.
	OutputDir string `json:"outputDir,omitempty"`

	// FreeformTags are put on the job and its runs.
	FreeformTags map[string]string `json:"freeformTags,omitempty"`
	// DefinedTags are put on the job and its runs, by namespace and then key.
	DefinedTags map[string]map[string]string `json:"definedTags,omitempty"`
}

// OCIMount is storage that the service mounts on every node.
type OCIMount struct {
	// Source is oci://BUCKET@NAMESPACE/PREFIX, or MOUNT_TARGET_OCID:EXPORT_OCID for File Storage.
	Source string `json:"source"`
	// Dest is an absolute path, or a name under /mnt.
	Dest string `json:"dest"`
}
