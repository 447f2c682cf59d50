package layout

import (
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
)

const (
	// MainContainer runs the agent, unless an operator demands another name.
	MainContainer = "main"
	// CloserPrefix starts the name of a container that stops injected sidecars.
	CloserPrefix = "stint-closer-"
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
	// KeyFaults.TRIAL lists the attempts that had a fault, for a job with no storage.
	KeyFaults = "faults"

	PrivateSuffix = "-private"
	FilesSuffix   = "-files"
)

// Location is a folder on a claim or in a bucket. The zero value is no storage.
type Location struct {
	URI        string
	Claim, Dir string
}

func ParseStorage(uri string) (Location, error) {
	switch {
	case uri == "":
		return Location{}, nil
	case strings.HasPrefix(uri, "pvc://"):
		return ParseClaim(uri)
	case strings.HasPrefix(uri, "s3://") && len(uri) > len("s3://"):
		return Location{URI: uri}, nil
	}
	return Location{}, fmt.Errorf("storage %q is neither pvc://CLAIM/PATH nor s3://BUCKET/PREFIX", uri)
}

func ParseClaim(uri string) (Location, error) {
	claim, dir, _ := strings.Cut(strings.TrimPrefix(uri, "pvc://"), "/")
	dir = path.Clean(strings.TrimLeft(dir, "/"))
	if !kube.IsName(claim) || dir == ".." || strings.HasPrefix(dir, "../") {
		return Location{}, fmt.Errorf("%q is not a folder on a claim: write pvc://CLAIM/PATH", uri)
	}
	return Location{URI: uri, Claim: claim, Dir: dir}, nil
}

// InPod returns the location as an agent reaches it.
func (l Location) InPod() string {
	if l.Claim == "" {
		return l.URI
	}
	return path.Join(ClaimsDir, l.Claim, l.Dir)
}
