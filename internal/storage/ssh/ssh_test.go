package ssh

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func TestTheHandshakeReadsTheSameInEveryShell(t *testing.T) {
	inner, ok := strings.CutPrefix(strings.TrimSuffix(handshake, "' stint"), "exec bash -c '")
	if !ok || strings.ContainsAny(inner, "'!\\\n") {
		t.Errorf("csh or fish would alter %s", handshake)
	}
}

// oneAgent stands in for an install that has only this machine's agent.
type oneAgent struct {
	driver.Programs
	file string
}

func (p oneAgent) Agent(_, arch string) (string, error) {
	if arch != runtime.GOARCH {
		return "", fs.ErrNotExist
	}
	return p.file, nil
}

func TestAnAgentThatIsThereStartsOnTheFirstLine(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the handshake is for a Linux host")
	}
	folder := t.TempDir()
	t.Setenv("HOME", folder)
	installed := filepath.Join(t.TempDir(), "agent")
	store := NewStore(Host{
		Name: "login", Folder: folder, Programs: oneAgent{file: installed}, Logger: slog.New(slog.DiscardHandler),
		// This ssh passes on one line, so a handshake that waits for an answer fails.
		Command: []string{"sh", "-c", `[ "$1" != -G ] && head -n 1 | bash`, "ssh"},
	})
	defer store.Close()
	script := []byte("#!/bin/sh\necho stint-serve 1\n")
	err := errors.Join(os.WriteFile(installed, script, 0o700), os.Mkdir(filepath.Join(folder, "agents"), 0o700))
	agent, findErr := store.FindAgent(runtime.GOARCH)
	if err := errors.Join(err, findErr, os.WriteFile(filepath.Join(folder, agent.Name), script, 0o700)); err != nil {
		t.Fatal(err)
	}
	if login, err := store.Login(t.Context()); err != nil || login.Root != folder || login.UID != strconv.Itoa(os.Geteuid()) {
		t.Errorf("got %+v, %v", login, err)
	}
}

func TestALocalFolderIsAStore(t *testing.T) {
	store := NewStore(Host{Folder: t.TempDir()})
	ctx := t.Context()
	err := errors.Join(store.Put(ctx, "jobs/a", strings.NewReader("again")), store.Put(ctx, "jobs/b", bytes.NewBufferString("once")))
	files, readErr := store.ReadGlob(ctx, "jobs/*")
	if err != nil || readErr != nil || string(files["jobs/a"]) != "again" || string(files["jobs/b"]) != "once" {
		t.Errorf("got %q, %v, %v", files, err, readErr)
	}
	if entry, err := store.Stat(ctx, "jobs"); err != nil || entry.Mode.Perm() != 0o700 {
		t.Errorf("the folder is %+v, %v", entry, err)
	}
}

func TestARefusedMachineGetsNoFolder(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "stint")
	refusal := errors.New("not here")
	_, err := NewStore(Host{Folder: folder, CheckLocal: func() error { return refusal }}).Login(t.Context())
	if _, statErr := os.Stat(folder); !errors.Is(err, refusal) || statErr == nil {
		t.Errorf("got %v, and then %v", err, statErr)
	}
}

func TestDoRepeatsOnlyWhatIsUnavailable(t *testing.T) {
	for _, c := range []struct {
		failure error
		// failures is how many calls would fail.
		failures, wantCalls int
		wantErr             error
	}{
		{job.ErrUnavailable, 3, 4, nil},
		{job.ErrUnavailable, 100, 8, job.ErrUnavailable},
		{job.ErrInvalid, 3, 1, job.ErrInvalid},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			err := NewStore(Host{Folder: t.TempDir()}).Do(t.Context(), func(*Login) error {
				calls++
				if calls > c.failures {
					return nil
				}
				return c.failure
			})
			if calls != c.wantCalls || !errors.Is(err, c.wantErr) {
				t.Errorf("%+v: got %v after %d calls", c, err, calls)
			}
		})
	}
}
