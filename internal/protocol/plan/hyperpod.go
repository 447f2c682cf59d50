package plan

const (
	// HyperPodLauncher replaces torchrun on HyperPod, and HyperPodPort is where it listens for the operator.
	HyperPodLauncher = "hyperpodrun"
	HyperPodPort     = 8080
	// DismissCommand is the agent's subcommand that tells its pod's launcher to exit, as the operator might.
	DismissCommand = "__dismiss"
)
