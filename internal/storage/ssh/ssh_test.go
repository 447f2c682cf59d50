package ssh

import (
	"strings"
	"testing"
)

func TestRemoteCommandReadsTheSameInEveryShell(t *testing.T) {
	inner, ok := strings.CutPrefix(strings.TrimSuffix(remoteCommand, "'"), "bash -lc '")
	if !ok || strings.ContainsAny(inner, "'!\\\n") {
		t.Errorf("csh or fish would alter %s", remoteCommand)
	}
}
