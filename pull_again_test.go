package stint_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// liveDriver holds a job whose files and status a test changes.
type liveDriver struct {
	fakeDriver
	status job.Status
	// folder is where the job's files are, and stored holds every file on the target by its key.
	folder string
	stored map[string]liveFile
	clock  int64
	// onOpen is called before a file is opened.
	onOpen func(name string)
}

type liveFile struct {
	content string
	written time.Time
}

func (d *liveDriver) write(name, content string) {
	d.clock++
	d.stored[d.folder+name] = liveFile{content, time.Unix(1e9+d.clock, 1)}
}

func (d *liveDriver) remove(name string) { delete(d.stored, d.folder+name) }

func (d *liveDriver) end(state job.State, reason job.Reason) {
	d.status.State = state
	d.status.Reason = reason
	d.status.Unpulled = true
}

func (d *liveDriver) nextAttempt(reason job.Reason, folder string) {
	d.status.Attempts = append(d.status.Attempts, job.Attempt{Number: d.status.Attempt, State: job.Failed, Reason: reason})
	d.status.Attempt++
	d.folder = folder
}

func (d *liveDriver) Get(context.Context, string) (*job.Status, error) { return new(d.status), nil }

func (d *liveDriver) ListFiles(_ context.Context, _ string, set driver.FileSet) (files []job.File, _ error) {
	if set != (driver.FileSet{}) {
		return nil, job.ErrUnsupported
	}
	for key, file := range d.stored {
		if name, ok := strings.CutPrefix(key, d.folder); ok {
			files = append(files, job.File{Path: name, Key: key, Size: int64(len(file.content)), ModTime: file.written})
		}
	}
	return files, nil
}

func (d *liveDriver) OpenFile(_ context.Context, _ string, file job.File, offset int64) (io.ReadCloser, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.onOpen(file.Path)
	stored, ok := d.stored[file.Key]
	if !ok {
		return nil, job.ErrNotFound
	}
	if stored.content == "secret" {
		return nil, fs.ErrPermission
	}
	return io.NopCloser(strings.NewReader(stored.content[min(int(offset), len(stored.content)):])), nil
}

func TestASecondPull(t *testing.T) {
	type files = map[string]string
	once := func(name string, do func()) func(string) {
		return func(opened string) {
			if opened == name {
				name = ""
				do()
			}
		}
	}
	// The first pull brings a and b, which both hold "1".
	tests := map[string]struct {
		then func(d *liveDriver, dir string)
		want files
		err  error
		says string
	}{
		"follows a later attempt in the same folder": {
			then: func(d *liveDriver, _ string) {
				d.nextAttempt(job.ReasonPreempted, d.folder)
				d.write("a", "2")
				d.remove("b")
			},
			want: files{"a": "2"},
		},
		"sees an edit whose time was put back": {
			then: func(d *liveDriver, _ string) {
				d.stored["work/a"] = liveFile{"2", d.stored["work/a"].written}
				d.end(job.Succeeded, "")
			},
			want: files{"a": "2", "b": "1"},
		},
		"removes all that a job deleted": {
			then: func(d *liveDriver, _ string) {
				clear(d.stored)
				d.status.State = job.Succeeded
				d.status.ExitCode = new(0)
			},
			want: files{},
		},
		"keeps all that a target has lost": {
			then: func(d *liveDriver, _ string) {
				clear(d.stored)
				d.end(job.Succeeded, "")
			},
			want: files{"a": "1", "b": "1"},
		},
		"keeps what keep discarded": {
			then: func(d *liveDriver, _ string) {
				d.status.Spec = &job.Spec{Keep: []string{"a"}}
				d.remove("b")
				d.end(job.Succeeded, "")
			},
			want: files{"a": "1", "b": "1"},
		},
		"keeps what went with a node": {
			then: func(d *liveDriver, _ string) {
				d.remove("b")
				d.end(job.Failed, job.ReasonLost)
			},
			want: files{"a": "1", "b": "1"},
		},
		"follows a folder that was restored under other keys": {
			then: func(d *liveDriver, _ string) {
				clear(d.stored)
				d.status.Spec = &job.Spec{}
				d.nextAttempt(job.ReasonError, "other/")
				d.write("a", "2")
			},
			want: files{"a": "2"},
		},
		"keeps the last copy of an earlier attempt's file": {
			then: func(d *liveDriver, _ string) {
				clear(d.stored)
				d.nextAttempt(job.ReasonLost, "other/")
				d.write("a", "2")
			},
			want: files{"a": "1", "b": "1"}, err: job.ErrExists, says: "may be the last",
		},
		"replaces an earlier attempt's file that the target still has": {
			then: func(d *liveDriver, _ string) {
				d.nextAttempt(job.ReasonError, "other/")
				d.write("a", "2")
			},
			want: files{"a": "2", "b": "1"},
		},
		"replaces it with an older file too, if each attempt starts afresh": {
			then: func(d *liveDriver, _ string) {
				d.status.Spec = &job.Spec{Retry: job.Retry{Fresh: true}}
				d.nextAttempt(job.ReasonPreempted, "other/")
				d.stored["other/a"] = liveFile{"2", time.Unix(1, 0)}
			},
			want: files{"a": "2", "b": "1"},
		},
		"replaces a file that one fresh attempt deleted and the next made": {
			then: func(d *liveDriver, _ string) {
				d.status.Spec = &job.Spec{Retry: job.Retry{Fresh: true}}
				d.remove("a")
				d.nextAttempt(job.ReasonError, "other/")
				d.write("a", "2")
			},
			want: files{"a": "2", "b": "1"},
		},
		"follows a file that became a folder, also after a lost attempt": {
			then: func(d *liveDriver, _ string) {
				d.nextAttempt(job.ReasonLost, d.folder)
				d.remove("b")
				d.write("b/c", "2")
			},
			want: files{"a": "1", "b": ""}, // a folder reads as empty
		},
		"keeps the files of an earlier job with the same ID": {
			then: func(d *liveDriver, _ string) {
				d.status.CreatedAt = time.Now()
				d.write("a", "2")
				d.remove("b")
			},
			want: files{"a": "1", "b": "1"}, err: job.ErrExists,
		},
		"keeps an edit that the user saves during the download": {
			then: func(d *liveDriver, dir string) {
				d.write("a", "22")
				d.onOpen = once("a", func() { _ = os.WriteFile(filepath.Join(dir, "a"), []byte("mine"), 0o600) })
			},
			want: files{"a": "mine", "b": "1"}, err: job.ErrExists,
		},
		"follows a rename after the listing": {
			then: func(d *liveDriver, _ string) {
				d.write("c.tmp", "3")
				d.onOpen = once("c.tmp", func() {
					d.remove("c.tmp")
					d.write("c", "3")
				})
			},
			want: files{"a": "1", "b": "1", "c": "3"},
		},
		"does not cut a longer file to its listed size": {
			then: func(d *liveDriver, _ string) {
				d.write("a", "22")
				d.onOpen = once("a", func() { d.write("a", "33333") })
			},
			want: files{"a": "33333", "b": "1"},
		},
		"leaves a file that is never the same twice": {
			then: func(d *liveDriver, _ string) {
				d.write("a", "22")
				d.onOpen = func(string) { d.write("a", strconv.FormatInt(100+d.clock, 10)) }
			},
			want: files{"a": "1", "b": "1"}, says: "kept changing",
		},
		"brings the start of a growing log": {
			then: func(d *liveDriver, _ string) {
				d.write("a", "1\n")
				d.onOpen = func(string) { d.write("a", d.stored["work/a"].content+"2\n") }
			},
			want: files{"a": "1\n2\n", "b": "1"}, says: "still writing",
		},
		"leaves half a model": {
			then: func(d *liveDriver, _ string) {
				d.write("a", "\x00\n")
				d.onOpen = func(string) { d.write("a", d.stored["work/a"].content+"\x01") }
			},
			want: files{"a": "1", "b": "1"}, says: "kept changing",
		},
		"brings all but a file that it may not read": {
			then: func(d *liveDriver, _ string) {
				d.write("a", "secret")
				d.write("b", "2")
				d.end(job.Succeeded, "")
			},
			want: files{"a": "1", "b": "2"}, err: job.ErrForbidden,
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			d := &liveDriver{
				status: job.Status{ID: "one", State: job.Running, Attempt: 1},
				folder: "work/", stored: map[string]liveFile{}, onOpen: func(string) {},
			}
			d.write("a", "1")
			d.write("b", "1")
			client, notices := open(t, d, t.TempDir())
			j, err := client.Find(t.Context(), "one")
			dir := t.TempDir()
			if err == nil {
				_, err = j.Pull(t.Context(), dir, stint.PullOptions{})
			}
			if err != nil {
				t.Fatal(err)
			}
			test.then(d, dir)
			if _, err := j.Pull(t.Context(), dir, stint.PullOptions{}); !errors.Is(err, test.err) {
				t.Errorf("got %v, want %v", err, test.err)
			}
			got := files{}
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				content, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
				got[entry.Name()] = string(content)
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("the folder differs (-want +got):\n%s", diff)
			}
			if said := strings.Join(*notices, "\n"); !strings.Contains(said, test.says) || test.says == "" && said != "" {
				t.Errorf("stint said %q, want %q", said, test.says)
			}
		})
	}
}
