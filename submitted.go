package stint

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/stintml/stint/job"
)

// submission records where a remote job was sent, so that its ID needs no --on.
// It is only a hint: the backend is the record.
type submission struct {
	Version   int    `json:"version"`
	Target    string `json:"target"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

const submissionVersion = 1

func (s *shared) submittedDir() string { return filepath.Join(s.paths.StateDir, "submitted") }

func (s *shared) remember(status job.Status) error {
	data, err := json.Marshal(submission{submissionVersion, status.Target, status.Namespace, status.Name})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.submittedDir(), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.submittedDir(), filepath.Base(status.ID)), data, 0o600)
}

func (s *shared) forget(id string) {
	// A hint that stays behind only costs a look in the wrong place.
	_ = os.Remove(filepath.Join(s.submittedDir(), filepath.Base(id)))
}

func (s *shared) recall(id string) (submission, bool) {
	var hint submission
	data, err := os.ReadFile(filepath.Join(s.submittedDir(), filepath.Base(id)))
	if err != nil || json.Unmarshal(data, &hint) != nil || hint.Version != submissionVersion {
		return hint, false
	}
	_, known := s.config.Targets[hint.Target]
	return hint, known
}

// recallMatching returns the places of the jobs submitted from here that ref may name.
func (s *shared) recallMatching(ref string) []place {
	entries, _ := os.ReadDir(s.submittedDir()) // there is none before the first remote job
	var places []place
	for _, entry := range entries {
		hint, ok := s.recall(entry.Name())
		matches := hint.Name == ref || strings.HasPrefix(entry.Name(), ref)
		if ok && matches {
			places = append(places, place{hint.Target, hint.Namespace})
		}
	}
	return places
}
