//go:build e2e

package slurm

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/link"
)

// overLink returns a user whose ssh goes through a link that counts what passes, and can be cut.
func overLink(t *testing.T) (*user, *link.Link) {
	l := link.New(t, os.Getenv("STINT_TEST_SSH_PORT"), 0)
	settings := sshSettings("-p", l.Port)
	delete(settings, "keepConnection")
	return newUser(t, settings), l
}

func TestUploadResumesAndIsNotRepeated(t *testing.T) {
	t.Parallel()
	u, l := overLink(t)
	u.Stint("ls") // sends the agent
	const size = 24 << 20
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	u.Write("data", string(data))
	want := fmt.Sprintf("%x  data\n", sha256.Sum256(data))

	before := l.Sent.Load()
	l.CutAfterSending(size * 3 / 4)
	if out := u.Stint("run", "--", "sha256sum", "data"); out != want {
		t.Errorf("the job printed %q, want %q", out, want)
	}
	// What was on its way at the cut is sent again.
	if sent := l.Sent.Load() - before; l.Connections.Load() != 2 || sent > size*3/2 {
		t.Errorf("%d bytes were sent for %d, in %d connections", sent, size, l.Connections.Load())
	}

	before = l.Sent.Load()
	u.Stint("run", "--", "true")
	if sent := l.Sent.Load() - before; l.Connections.Load() != 2 || sent > 1<<20 {
		t.Errorf("the same code took %d bytes, and there have been %d connections", sent, l.Connections.Load())
	}
}

func TestAKilledUploadGoesOnInTheNextSubmit(t *testing.T) {
	const size = 24 << 20
	// A file with another time gives an archive with other bytes under the same name.
	for touched, most := range map[bool]int64{false: size * 3 / 4, true: 2 * size} {
		t.Run(fmt.Sprint("touched ", touched), func(t *testing.T) {
			t.Parallel()
			u, l := overLink(t)
			u.Stint("ls") // sends the agent
			data := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(data)
			u.Write("data", string(data))

			// The second ssh never connects, so the submit waits to be killed.
			u.Program("ssh", connectsOnce)
			l.CutAfterSending(size * 7 / 8)
			run := u.Background("run", "-d", "--", "true")
			run.Await("the cut", func() bool { return u.Exists(u.Home, "waiting") })
			run.AwaitOutput("was cut during an upload")
			u.Check(run.Cmd.Process.Kill())
			run.Wait()
			u.Check(os.Remove(u.Path(u.Bin, "ssh")))

			if touched {
				u.Must("touch", "-d", "1 hour ago", "data")
			}
			before := l.Sent.Load()
			u.Equal(u.Stint("run", "--", "sha256sum", "data"), fmt.Sprintf("%x  data\n", sha256.Sum256(data)))
			if sent := l.Sent.Load() - before; sent > most {
				t.Errorf("%d bytes were sent for %d", sent, size)
			}
			u.Equal(u.Must("ls", filepath.Join(u.storage, "uploads")), "")
		})
	}
}

func TestAnEditSendsWhatChanged(t *testing.T) {
	t.Parallel()
	u, l := overLink(t)
	data := make([]byte, 4<<20)
	random := rand.NewChaCha8([32]byte{})
	_, _ = random.Read(data)
	// run changes so many bytes in the middle of the file, and returns what it then took to run a job.
	run := func(changed int) int64 {
		t.Helper()
		_, _ = random.Read(data[1<<20:][:changed])
		u.Write("data", string(data))
		before := l.Sent.Load()
		id := u.submit("--", "sha256sum", "data")
		sent := l.Sent.Load() - before
		u.AwaitLog(id, fmt.Sprintf("%x  data\n", sha256.Sum256(data)), 1)
		return sent
	}
	run(0)
	if sent := run(10); sent > 50<<10 {
		t.Errorf("an edit took %d bytes", sent)
	}

	l.CutAfterSending(600 << 10)
	if sent := run(1 << 20); sent > 3<<20 || l.Connections.Load() != 2 {
		t.Errorf("a layer that was cut took %d bytes, and there have been %d connections", sent, l.Connections.Load())
	}

	// Some sites purge the files that have not been read for a while.
	u.Must("find", filepath.Join(u.storage, "bundles"), "-type", "f", "-delete")
	if sent := run(10); sent < int64(len(data)) {
		t.Errorf("with no base, an edit took only %d bytes", sent)
	}
}

func TestFollowingSurvivesCuts(t *testing.T) {
	t.Parallel()
	u, l := overLink(t)
	gates := sharedFolder(t)
	// It stops three times, in the middle of a line, until the link has been cut.
	id := u.submit("--", "sh", "-c", `for part in 1 2 3; do seq 3000; printf 'gate %s,' $part
		until [ -f "$0/$part" ]; do sleep 0.1; done; echo passed; done`, gates)
	follow := u.Background("logs", "-f", id)
	var want strings.Builder
	for part := 1; part <= 3; part++ {
		follow.AwaitOutput(fmt.Sprintf("gate %d,", part))
		l.Cut()
		harness.Check(t, os.WriteFile(filepath.Join(gates, strconv.Itoa(part)), nil, 0o644))
		for n := range 3000 {
			fmt.Fprintln(&want, n+1)
		}
		fmt.Fprintf(&want, "gate %d,passed\n", part)
	}
	u.Equal(follow.Exits(0).Stdout, want.String())
	u.Equal(l.Connections.Load(), 4)
}

func TestUnknownHostKeyIsRefusedOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t, sshSettings("-o", "UserKnownHostsFile="+os.DevNull))
	u.Contains(u.refused("--", "true"), "Host key verification failed", "`ssh login`")
}

func TestStorageIsPrivate(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	u.Export("TOKEN=hush")
	id := u.submit("--hold", "--secret", "TOKEN", "--", "true")
	for _, name := range []string{".", "jobs", "bundles", "jobs/" + id + "/private.json"} {
		if info, err := os.Stat(filepath.Join(u.storage, name)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	settings := sshSettings()
	settings["storage"] = filepath.Join(clusterDir, "state", "not-mine")
	u.Contains(newUser(t, settings).refused("--", "true"), "Permission denied", "storage")
}

func TestStreamsIntoAJob(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	id := u.submit("--nodes", "2", "--conda", harness.Conda("pytorch"), "--", "python", "-c", `
import os, socket, time
if os.environ["STINT_RANK"] == "0":
    time.sleep(600)
server = socket.create_server(("127.0.0.1", 0))
print("port", server.getsockname()[1], "open", flush=True)
while True:
    conn, _ = server.accept()
    while data := conn.recv(65536):
        conn.sendall(data)`)
	u.awaitOutput(id, " open")
	var port int
	_, err := fmt.Sscanf(u.Stint("logs", id, "--rank", "1"), "port %d", &port)
	harness.Check(t, err)
	j, err := u.client().Find(t.Context(), id)
	harness.Check(t, err)
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)

	var stdout, stderr bytes.Buffer
	streams := driver.Streams{Stdin: bytes.NewReader(data), Stdout: &stdout, Stderr: &stderr}
	code, err := j.Exec(t.Context(), "1", []string{"sh", "-c", "cat; echo $STINT_RANK >&2; exit 3"}, streams)
	if code != 3 || err != nil || !bytes.Equal(stdout.Bytes(), data) || stderr.String() != "1\n" {
		t.Errorf("exec gave %d, %v, %d bytes and %q", code, err, stdout.Len(), &stderr)
	}
	for range 2 {
		conn, err := j.Dial(t.Context(), "1", port)
		harness.Check(t, err)
		go func() { _, _ = conn.Write(data) }()
		echo := make([]byte, len(data))
		if _, err := io.ReadFull(conn, echo); err != nil || !bytes.Equal(echo, data) {
			t.Errorf("the port's echo differs: %v", err)
		}
		conn.Close()
	}
	if steps := u.Must("squeue", "-h", "--steps", "-j", j.Seen().BackendID, "-o", "%j"); strings.Count(steps, "stint-exec") != 1 {
		t.Errorf("the job's steps are %q", steps)
	}
}

func TestInteractiveJob(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	client := u.client()
	spec := job.Spec{NoWorkdir: true, Interactive: true, Command: job.Script(`test -t 0; printf 'name? '; read -r name; echo "hello $name"; exit 4`)}
	j, err := client.Submit(t.Context(), spec, stint.SubmitOptions{Attached: true})
	harness.Check(t, err)
	u.awaitOutput(j.ID(), "name?")
	u.Await("it to run", func() bool { return u.Get(j.ID()).State == job.Running })
	size := make(chan driver.TerminalSize, 1)
	size <- driver.TerminalSize{Columns: 80, Rows: 24}
	var screen bytes.Buffer
	harness.Check(t, j.Attach(t.Context(), driver.Streams{Stdin: strings.NewReader("you\n"), Stdout: &screen, Terminal: size}))
	u.Contains(screen.String(), "name?", "hello you")
	u.Fails(4, "wait", j.ID())
}
