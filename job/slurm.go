package job

// Slurm holds the settings that only Slurm targets read. The partition is [Spec.Queue].
type Slurm struct {
	// Account is the account to charge. The job's share, when given, replaces it.
	Account string `json:"account,omitempty"`
	// QOS is the quality of service.
	QOS string `json:"qos,omitempty"`
	// Constraint selects nodes by their features, as in a100&ib.
	Constraint string `json:"constraint,omitempty"`
	// Reservation names a reservation to run in.
	Reservation string `json:"reservation,omitempty"`
	// Time is Slurm's time limit for each attempt, written as 90m or 2d. The
	// default follows from the job's timeout, or else is the partition's.
	Time Duration `json:"time,omitempty"`
	// Options are further long options of sbatch, such as --exclusive or --mail-type=END.
	Options []string `json:"options,omitempty"`
}
