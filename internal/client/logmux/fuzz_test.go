package logmux_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/client/logmux"
)

func FuzzEachByteIsShownOnceUnderItsPrefix(f *testing.F) {
	f.Add("one\ntwo", "10%\r20%\r\n\nend\n", uint8(3))
	f.Fuzz(func(t *testing.T, first, second string, piece uint8) {
		var out strings.Builder
		mux := logmux.Mux{Out: &out}
		logs := []string{first, second}
		size := int(piece) + 1
		streams := []*logmux.Stream{mux.Stream("0"), mux.Stream("1")}
		for at := 0; at < max(len(first), len(second)); at += size {
			for i, log := range logs {
				_ = streams[i].Write(time.Time{}, []byte(log[min(at, len(log)):min(at+size, len(log))]))
			}
		}
		_ = streams[0].Close()
		_ = streams[1].Close()
		shown := map[byte]string{}
		for line := range strings.Lines(out.String()) {
			shown[line[0]] += line[1:]
		}
		for i, log := range logs {
			got := shown["01"[i]]
			if log != "" && !strings.HasSuffix(log, "\n") {
				log += "\n"
			}
			// Only a progress bar is shown before its line ends, and so may be broken by another's line.
			if strings.Contains(log, "\r") {
				got = strings.ReplaceAll(got, "\n", "")
				log = strings.ReplaceAll(log, "\n", "")
			}
			if got != log {
				t.Errorf("log %d is shown as %q in %q", i, got, &out)
			}
		}
	})
}
