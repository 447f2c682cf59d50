// Package jobdb is the local backend's job database: a SQLite file and the folder around it.
//
//	stint.db      every job's record and plan
//	reserve       disk space that is given up when the disk is full
//	private/ID    a job's environment and secrets, until it ends
//	agents/TOKEN  an agent's standard error, locked for as long as the agent lives
//	changes/bell  written after each change, to wake the commands that watch a job
//	scheduler/    the scheduler's lock and log, and each launcher's lock and socket
//	wake          the pipe on which the scheduler listens
//	bundles/, jobs/   the job tree (see package jobdir)
package jobdb

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/plan"
)

// Names in a [Folder].
const (
	DatabaseFile = "stint.db"
	PrivateDir   = "private"
	AgentsDir    = "agents"
	ChangesDir   = "changes"
	SchedulerDir = "scheduler"
)

// Folder is a local target's state folder.
type Folder string

// Path returns the path of something in the folder.
func (f Folder) Path(names ...string) string {
	return filepath.Join(append([]string{string(f)}, names...)...)
}

// Remove deletes a file in the folder, if it is there.
func (f Folder) Remove(names ...string) error {
	return ignore.Missing(os.Remove(f.Path(names...)))
}

// PrivateFile returns the path of a job's or a sweep's [plan.Private].
func (f Folder) PrivateFile(id string) string { return f.Path(PrivateDir, id) }

// WritePrivate stores a job's environment and secrets, and waits for the disk.
func (f Folder) WritePrivate(id string, private plan.Private) error {
	data, err := json.Marshal(private)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(f.PrivateFile(id), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// ReadPrivate returns what [Folder.WritePrivate] stored.
func (f Folder) ReadPrivate(id string) (private plan.Private, err error) {
	data, err := os.ReadFile(f.PrivateFile(id))
	if err == nil && json.Unmarshal(data, &private) != nil {
		// The decoder's own error might quote a secret.
		err = fmt.Errorf("%s is damaged", f.PrivateFile(id))
	}
	return private, err
}

// PrivateErased reports whether a job's environment and secrets are gone, as they are once it has ended.
func (f Folder) PrivateErased(id string) bool {
	_, err := os.Stat(f.PrivateFile(id))
	return errors.Is(err, fs.ErrNotExist)
}

// wakeWatchers tells the commands that watch a job of a change. They also poll, so a failure only delays them.
func (f Folder) wakeWatchers() {
	if file, err := os.OpenFile(f.Path(ChangesDir, "bell"), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = file.Write([]byte{'\n'})
		file.Close()
	}
}
