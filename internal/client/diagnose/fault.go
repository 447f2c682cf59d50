package diagnose

import (
	"github.com/stintml/stint/job"
)

// gpuFault explains a job whose last attempt ended in a fault of a GPU.
func gpuFault(e Evidence) (job.Cause, bool) {
	status := e.Status
	if len(status.Attempts) == 0 {
		return job.Cause{}, false
	}
	last := status.Attempts[len(status.Attempts)-1]
	if last.Fault == nil || last.Reason != status.Reason {
		return job.Cause{}, false
	}
	if last.Reason != job.ReasonNodeFault {
		return job.Cause{Reason: "RepeatedFault", Message: last.Message,
			Fix: "look for what the attempts share, such as a custom kernel, the image's CUDA libraries or the driver's version; compute-sanitizer checks a kernel"}, true
	}
	fix := "have the hardware looked at (`nvidia-smi -q` and the kernel's log show its state), and go on from the checkpoints: stint retry --resume " + status.ID
	return job.Cause{Reason: last.Reason, Message: "the hardware failed, not the code: " + last.Fault.String(), Fix: fix}, true
}
