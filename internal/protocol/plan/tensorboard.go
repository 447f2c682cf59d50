package plan

// How a replica record reports the job's TensorBoard.
const (
	// TensorBoardPort is its key in the replica's ports, while it answers.
	TensorBoardPort = "tensorboard"
	// TensorBoardDown starts the warning that it could not start, or has ended.
	TensorBoardDown = "TensorBoard is not running: "
)
