package job

// Slurm holds the settings that only Slurm targets read.
type Slurm struct{}
