package layout

import corev1 "k8s.io/api/core/v1"

const (
	// MainContainer runs the agent, unless an operator demands another name.
	MainContainer = "main"
	// ExitKilled is the code of a container whose agent was killed.
	ExitKilled = 137
)

// Paths in a pod.
const (
	// InputDir joins the agent's parts, the job's ConfigMap and its Secrets.
	InputDir       = "/stint/in"
	WorkDir        = "/stint/work"
	ClaimsDir      = "/stint/claims"
	RootDir        = WorkDir + "/tree"
	AgentPath      = WorkDir + "/stint-agent"
	PrivateFile    = InputDir + "/" + KeyPrivate
	TerminationLog = corev1.TerminationMessagePathDefault
)

// Keys of the job's ConfigMap and Secrets.
const (
	KeyPlan    = "plan.json"
	KeyPrivate = "private.json"
	// KeyOutput keeps the Spec's output where the plan has it as a path in the pod.
	KeyOutput = "output"
	// KeyNodes is the size that an elastic job was scaled to.
	KeyNodes = "nodes"
	// KeyStop, or KeyStop.TRIAL, ends a pod that starts after a cancel.
	KeyStop = "stop"

	PrivateSuffix = "-private"
	FilesSuffix   = "-files"
)
