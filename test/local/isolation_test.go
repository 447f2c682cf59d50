//go:build e2e

package local

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness/testbin"
)

// withLargeData gives the project an ignored data folder that no test could wait to copy.
func (m *machine) withLargeData() {
	m.Shell(`echo 'data/*.*' > .gitignore; mkdir data; echo original > data/train.txt; echo shipped > data/README; truncate -s 1T data/large.bin
mkdir "$SHARED/set"; echo linked > "$SHARED/set/rows"; ln -s "$SHARED/set" data/set.d`)
}

func TestE2ELargeDataIsNeitherCopiedNorChanged(t *testing.T) {
	for user, become := range map[string]string{"root": "", "nobody": "setpriv --reuid=nobody --regid=nogroup --clear-groups"} {
		t.Run(user, func(t *testing.T) {
			m := newMachine(t, "slots: 2")
			m.withLargeData()
			m.Write("train.sh", `test -s data/large.bin; echo $1 >> data/train.txt; echo $1 >> data/set.d/rows; cp data/README data/new.txt; test $STINT_ATTEMPT = 2`)
			m = m.with("BIN=" + testbin.Dir(t))
			m.Shell(`cp "$BIN/stint" "$BIN/stint-agent" "$SHARED"; chown -R ` + user + `: "$SHARED/.."`)
			m.Shell(become + ` stint run --id own --retries 1 --sweep k=a,b -- sh -e train.sh {{k}}`)

			got := m.Shell(`ls data stint-out/own/trial-1/data; cat data/train.txt data/set.d/rows; cd stint-out/own/trial-1/data; cat *.txt set.d/rows`)
			want := "data: README large.bin set.d train.txt stint-out/own/trial-1/data: new.txt set.d train.txt " +
				"original linked shipped original b b linked b b"
			if got := strings.Join(strings.Fields(got), " "); got != want {
				t.Errorf("got %s\nwant %s", got, want)
			}
			if user != "root" {
				m.Shell(`chgrp root data/train.txt; ` + become + ` stint run -- sh -e train.sh 2>&1 | grep -e '--input data'`)
			}
		})
	}
}

func TestE2ELargeDataThatCannotBeProtectedIsRefused(t *testing.T) {
	m := newMachine(t, "slots: 1")
	m.withLargeData()
	m = m.with("PATH=" + m.shared) // which has no nsenter
	if r := m.Try("run", "--", "/bin/true"); r.Code != 125 || !strings.Contains(r.Stderr, "--input data") {
		t.Errorf("got %+v", r)
	}
	m.Stint("run", "--input", "data", "--", "/bin/true")

	// One that is within a snapshot's limits is copied.
	m.Check(os.Truncate(filepath.Join(m.Project, "data", "large.bin"), 130<<20))
	m.Stint("run", "--", "/bin/sh", "-ec", "test -s data/large.bin; echo changed > data/train.txt")
	if got, _ := os.ReadFile(filepath.Join(m.Project, "data", "train.txt")); string(got) != "original\n" {
		t.Errorf("the user's file holds %q", got)
	}
}
