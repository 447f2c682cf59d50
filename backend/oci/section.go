package oci

import (
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// supplies says that a further run of an existing job has that job's command and, unless a folder is named, its code.
func supplies(spec *job.Spec) driver.Supplied {
	existing := spec.OCI != nil && spec.OCI.Job != ""
	return driver.Supplied{Command: existing, Code: existing && spec.Workdir == ""}
}

func clearOutputs(spec *job.Spec) {
	if spec.OCI != nil {
		spec.OCI.OutputURI = ""
		spec.OCI.OutputDir = ""
	}
}
