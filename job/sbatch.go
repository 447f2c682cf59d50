package job

// Sbatch marks a job whose command is a script for sbatch. The script runs once, on the
// first node, so the job has one replica however many nodes it has.
type Sbatch struct {
	// Options are the script's options of sbatch, each as --NAME or --NAME=VALUE.
	Options []string `json:"options,omitempty"`
}
