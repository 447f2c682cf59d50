package job

// OCI holds the settings that only OCI targets read.
type OCI struct{}
