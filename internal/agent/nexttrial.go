package agent

import (
	"encoding/json"
	"errors"
	"os"
	"syscall"

	"github.com/stintml/stint/internal/agent/platform"
	"github.com/stintml/stint/internal/protocol/plan"
)

// awaitTrial asks the scheduler for another trial, unless this one left processes running. It reports
// whether id now names a new trial.
func (a *agent) awaitTrial(more *os.File, signals <-chan os.Signal, id *platform.Identity) bool {
	if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); !errors.Is(err, syscall.ECHILD) || a.interruption() != nil {
		return false
	}
	if _, err := more.Write([]byte{'\n'}); err != nil {
		return false
	}
	var next plan.NextTrial
	answered := make(chan error, 1)
	go func() { answered <- json.NewDecoder(more).Decode(&next) }()
	select {
	case err := <-answered:
		id.Trial = next.Trial
		id.Attempt = next.Attempt
		return err == nil
	case <-signals:
	case <-a.orphaned.Done():
	}
	return false
}
