package awsbatch

import "github.com/stintml/stint/job"

func clearOutputs(spec *job.Spec) {
	if spec.AWS != nil {
		spec.AWS.Checkpoints = ""
		spec.AWS.ModelOutput = ""
	}
}
