// Package ledger is the local backend's record: a SQLite database and the folder around it.
//
//	stint.db      every job, its plan and its state
//	reserve       disk space that is given up when the disk is full
//	private/ID    a job's environment and secrets, until it ends
//	agents/TOKEN  an agent's own errors, locked for as long as it lives
//	changes/bell  written after each change, for those who watch
//	scheduler/    the scheduler's lock and log, and each deputy's lock and socket
//	wake          the pipe on which the scheduler listens
//	bundles/, jobs/   see package jobdir
package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
)

// The folders of the ledger's own.
const (
	PrivateDir   = "private"
	AgentsDir    = "agents"
	ChangesDir   = "changes"
	SchedulerDir = "scheduler"
)

// DatabaseFile is the record itself.
const DatabaseFile = "stint.db"

// Folder is a local target's state folder.
type Folder string

// Path returns the path of something in the folder.
func (f Folder) Path(names ...string) string {
	return filepath.Join(append([]string{string(f)}, names...)...)
}

func (f Folder) create() error {
	for _, dir := range []string{PrivateDir, AgentsDir, ChangesDir, SchedulerDir, jobdir.BundlesDir, jobdir.JobsDir} {
		if err := os.MkdirAll(f.Path(dir), 0o700); err != nil {
			return err
		}
	}
	return os.Chmod(f.Path(), 0o700)
}

// PrivateFile returns the path of a job's or a sweep's [plan.Private].
func (f Folder) PrivateFile(id string) string { return f.Path(PrivateDir, id) }

// WritePrivate stores a job's environment and secrets.
func (f Folder) WritePrivate(id string, private plan.Private) error {
	data, err := json.Marshal(private)
	if err != nil {
		return err
	}
	return writeSynced(f.PrivateFile(id), data)
}

// ReadPrivate returns what [Folder.WritePrivate] stored.
func (f Folder) ReadPrivate(id string) (private plan.Private, err error) {
	data, err := os.ReadFile(f.PrivateFile(id))
	if err != nil {
		return private, err
	}
	if json.Unmarshal(data, &private) != nil {
		// The decoder's own words might quote a secret.
		return private, fmt.Errorf("%s is damaged", f.PrivateFile(id))
	}
	return private, nil
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// ring tells watchers of a change. They also look by themselves, so a failure only delays them.
func (f Folder) ring() {
	if bell, err := os.OpenFile(f.Path(ChangesDir, "bell"), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = bell.Write([]byte{'\n'})
		bell.Close()
	}
}
