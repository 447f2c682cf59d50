package plan

// The variables by which a pod's template tells its agent who it is.
const (
	// A pod's rank is EnvPodFirstRank plus EnvPodIndex. Both default to 0.
	EnvPodFirstRank = "STINT_POD_FIRST_RANK"
	EnvPodIndex     = "STINT_POD_INDEX"
	// EnvPodTrialSize is set in a sweep, where each run of this many indexes is one trial.
	EnvPodTrialSize = "STINT_POD_TRIAL_SIZE"
	EnvPodIP        = "STINT_POD_IP"
	EnvPodNode      = "STINT_POD_NODE"
)

// FirstIndex stands, in a pod's [Site.Leader], for the index of its rank 0.
const FirstIndex = "{{first_index}}"
