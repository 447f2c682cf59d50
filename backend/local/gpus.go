package local

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
)

// This file decides at submit which GPUs a job may be given.

// checkGPUVariables refuses a job that would choose its own GPUs.
func checkGPUVariables(role job.Role) error {
	for _, variable := range []string{gpu.CUDAVariable, gpu.ROCrVariable} {
		value, set := role.Env[variable]
		onlyHidesGPUs := role.Resources.GPUs == 0 && slices.Contains([]string{"", "-1"}, value)
		if set && !onlyHidesGPUs {
			return job.Errorf(job.ErrInvalid, "stint sets the job's %s, so that no two jobs share a GPU: ask with --gpus N, and limit the choice by setting it for stint itself", variable)
		}
	}
	return nil
}

// eligible returns the GPUs that a replica may be given.
func (s *submission) eligible(asked job.Resources) (policy.Devices, error) {
	from := s.machine.Visible(envvars.Parse(s.req.Environ))
	// NCCL does not join MIG instances, and most drivers show a process only one.
	if asked.GPUs > 1 {
		from &^= s.machine.Instances()
	}
	if asked.GPUType == "" {
		return from, nil
	}
	ofType := s.machine.OfType(asked.GPUType) & s.machine.Offered()
	switch {
	case len(s.machine.Found) == 0:
		return 0, s.cannotFit("it asks for GPUs of type %q, and without a driver that lists them their type is not known", asked.GPUType)
	case ofType == 0:
		return 0, s.cannotFit("it asks for GPUs of type %q, and this machine has %s%s", asked.GPUType, cmp.Or(strings.Join(s.machine.Types(), ", "), "none"), s.whyFewGPUs())
	}
	return from & ofType, nil
}

// whyFewGPUs returns, in brackets, what keeps some of the machine's GPUs from the job.
func (s *submission) whyFewGPUs() string {
	reasons := s.machine.Limits(envvars.Parse(s.req.Environ))
	if problems := s.machine.Problems(); problems != "" {
		reasons = append(reasons, problems)
	}
	if s.machine.Instances() != 0 {
		reasons = append(reasons, "a MIG instance goes only to a node with --gpus 1")
	}
	if len(reasons) == 0 {
		return ""
	}
	return " (" + strings.Join(reasons, "; ") + ")"
}

// mentionTime is how long the first job that asks for no GPU waits for the driver.
const mentionTime = 2 * time.Second

// mentionGPUs tells the user if the job could have had GPUs. A driver is slow, so it uses the stored answer if there is one.
func (s *submission) mentionGPUs(ctx context.Context, db *jobdb.DB) {
	m, _ := jobdb.Read(ctx, db, (*jobdb.Tx).Machine)
	m.Settings = s.settings
	if m.Source == (gpu.Source{}) && m.Settings.GPUs == nil {
		ctx, cancel := context.WithTimeout(ctx, mentionTime)
		defer cancel()
		// The source is stored even after a failure, so that the next submit does not ask again.
		source, survey, err := gpu.Find(ctx, m.Settings.GPUVendor, gpu.DevicesOnly)
		m.Source = source
		if err == nil {
			m.Found = survey.Devices
		}
		s.machine = m
	}
	if usable := m.Offered() & m.Visible(envvars.Parse(s.req.Environ)); usable != 0 {
		s.target.Notify(fmt.Sprintf("this machine has %s, and the job will see none: ask with --gpus N", words.Count(usable.Len(), "GPU")))
	}
}

// storeGPUs tells the scheduler what the driver listed.
func storeGPUs(tx *jobdb.Tx, m *machine.Machine) {
	if m.Source == (gpu.Source{}) {
		return
	}
	stored := tx.Machine()
	if stored.Source != m.Source || !slices.Equal(stored.Found, m.Found) {
		tx.SetMachine(machine.Machine{Settings: stored.Settings, Source: m.Source, Found: m.Found})
	}
}
