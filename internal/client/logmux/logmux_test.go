package logmux_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/client/logmux"
)

func TestLinesOfSeveralLogsDoNotMix(t *testing.T) {
	// Each piece starts with the name of the log that writes it.
	for want, pieces := range map[string][]string{
		"b: whole\na: half and half\n":            {"ahalf", "bwhole\n", "a and half\n"},
		"a: one\na: \na: two\nb: unfinished\n":    {"aone\n\ntwo\n", "bunfinished"},
		"a: \r10%\nb: line\na: \r20%\r30%\n":      {"a\r10%", "bline\n", "a\r20%", "a\r30%"},
		"b: other\na: ends as on Windows\r\n":     {"aends as on Windows\r", "bother\n", "a\n"},
		"a: 10%\r20%\r\nb: the bar was flushed\n": {"a10%\r", "a20%\r", "bthe bar was flushed\n"},
	} {
		var out strings.Builder
		mux := &logmux.Mux{Out: &out}
		streams := map[byte]*logmux.Stream{'a': mux.Stream("a: "), 'b': mux.Stream("b: ")}
		for _, piece := range pieces {
			if err := streams[piece[0]].Write(time.Time{}, []byte(piece[1:])); err != nil {
				t.Fatal(err)
			}
		}
		if streams['a'].Close() != nil || streams['b'].Close() != nil || out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	}
}
