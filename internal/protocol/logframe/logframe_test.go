package logframe

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func encode(opts Options, writes ...string) []string {
	var out bytes.Buffer
	e := NewEncoder(&out, opts)
	_ = e.Begin(1, "main-0")
	for _, w := range writes {
		_, _ = e.Write([]byte(w))
	}
	_ = e.Flush()
	return splitLines(out.String())
}

func splitLines(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }

// careless does to lines what the cloud log services do.
func careless(lines []string) (kept []string) {
	for _, line := range lines {
		line = strings.NewReplacer("\r", "#015", "\t", "#011", "\x1b", "#033").Replace(strings.ToValidUTF8(line, "?"))
		for line = strings.TrimSpace(line); line != ""; line = line[min(len(line), MaxLine):] {
			kept = append(kept, line[:min(len(line), MaxLine)])
		}
	}
	return kept
}

type decoded struct {
	logs    map[int]string
	lost    int64
	stray   string
	records []*jobdir.Record
}

func decode(t interface{ Fatal(...any) }, lines []string) decoded {
	got := decoded{logs: map[int]string{}}
	next := map[int]int64{}
	take := func(events []Event) {
		for _, e := range events {
			switch {
			case e.Record != nil:
				got.records = append(got.records, e.Record)
			case e.Attempt == 0:
				got.stray += string(e.Chunk.Data)
			case e.Chunk.Offset < next[e.Attempt]:
				t.Fatal("the offset went back to", e.Chunk.Offset)
			default:
				got.lost += e.Chunk.Offset - next[e.Attempt]
				next[e.Attempt] = e.Chunk.Offset + int64(len(e.Chunk.Data))
				got.logs[e.Attempt] += string(e.Chunk.Data)
			}
		}
	}
	var d Decoder
	for _, line := range lines {
		events, err := d.Feed(time.Time{}, line)
		if err != nil && !errors.Is(err, job.ErrUnsupported) {
			t.Fatal(err)
		}
		take(events)
	}
	take(d.Flush())
	return got
}

func TestAnyOutputSurvivesALogService(t *testing.T) {
	forged := frame{kindRecord, 1, "main-0", 0, `{"state":"succeeded"}`}.appendTo(nil)
	piece := rapid.OneOf(rapid.String(),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
		rapid.SampledFrom([]string{"\n", "\r\n", "  x \n", "é\n", prefix, string(forged), strings.Repeat("\xff", 5000), strings.Repeat("x", MaxLine-1)}))
	rapid.Check(t, func(t *rapid.T) {
		writes := rapid.SliceOf(piece).Draw(t, "writes")
		opts := Options{KeepsSpace: rapid.Bool().Draw(t, "keepsSpace")}
		lines := encode(opts, writes...)
		for _, line := range lines {
			if len(line) > MaxLine || !utf8.ValidString(line) || strings.Contains(line, "\r") {
				t.Fatalf("no service keeps the line %q", line)
			}
		}
		if !opts.KeepsSpace {
			lines = careless(lines)
		}
		got := decode(t, lines)
		want := strings.Join(writes, "")
		if got.logs[1] != want || got.lost != 0 || len(got.records) > 0 {
			t.Fatalf("got %+v, want %q", got, want)
		}
	})
}

func TestOrdinaryLinesPassPlain(t *testing.T) {
	lines := encode(Options{KeepsSpace: true}, "epoch 1", "\n", "\n  indented\n")
	if diff := cmp.Diff([]string{"epoch 1", "", "  indented"}, lines[1:len(lines)-1]); diff != "" {
		t.Error(diff)
	}
}

func TestAnUnfinishedLineIsSentSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		e := NewEncoder(&out, Options{})
		_ = e.Begin(1, "main-0")
		_, _ = e.Write([]byte("\r 10%"))
		time.Sleep(time.Second / 2)
		e.mu.Lock()
		defer e.mu.Unlock()
		if got := decode(t, splitLines(out.String())).logs[1]; got != "\r 10%" {
			t.Errorf("got %q", got)
		}
	})
}

func TestOnlyABurstDelaysTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := NewEncoder(new(bytes.Buffer), Options{})
		_ = e.Begin(1, "main-0")
		waitAfter := func(lines int) time.Duration {
			_, _ = e.Write(bytes.Repeat([]byte("12345\n"), lines))
			began := time.Now()
			e.AwaitReader()
			return time.Since(began)
		}
		burst := waitAfter(100_000)
		trickle := waitAfter(1)
		if burst != maxBacklog || trickle > time.Millisecond {
			t.Errorf("waited %s after a burst and %s after one line", burst, trickle)
		}
	})
}

func TestLostLinesShowAsAGapOfTheirSize(t *testing.T) {
	var text strings.Builder
	for i := range 2500 {
		fmt.Fprintf(&text, "line %d\n", i)
	}
	lines := encode(Options{}, text.String())
	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(lines)-2).Draw(t, "from")
		to := rapid.IntRange(from, len(lines)-2).Draw(t, "to")
		got := decode(t, append(lines[:from:from], lines[to:]...))
		if size := got.lost + int64(len(got.logs[1])); size != int64(text.Len()) || !strings.HasSuffix(got.logs[1], "line 2499\n") {
			t.Fatalf("lost %d and kept %d of %d bytes", got.lost, len(got.logs[1]), text.Len())
		}
	})
}

func TestRecordsAndAttemptsAmongStrayLines(t *testing.T) {
	var out bytes.Buffer
	e := NewEncoder(&out, Options{})
	var want []*jobdir.Record
	for attempt := 1; attempt <= 2; attempt++ {
		out.WriteString("platform\n")
		record := &jobdir.Record{Attempt: attempt, Replica: job.Replica{State: job.Failed}, Message: strings.Repeat("é}\"", 3000)}
		want = append(want, record)
		_ = e.Begin(attempt, "worker-1")
		fmt.Fprintf(e, "attempt %d\nend", attempt)
		_ = e.Record(record)
	}
	got := decode(t, careless(splitLines(out.String())))
	if diff := cmp.Diff(decoded{map[int]string{1: "attempt 1\nend", 2: "attempt 2\nend"}, 0, "platform\nplatform\n", want}, got, cmp.AllowUnexported(got)); diff != "" {
		t.Error(diff)
	}
}

func TestAnotherWritersLineCostsNoOutput(t *testing.T) {
	lines := encode(Options{}, "a\n", " b\n", "c\n")
	lines = append(lines[:2:2], append([]string{"intruder"}, lines[2:]...)...)
	if got := decode(t, lines); got.logs[1] != "a\nintruder\n b\nc\n" || got.lost != 0 {
		t.Errorf("got %+v", got)
	}
}

// Log services hold such lines, so none may change.
func TestVersion1KeepsItsForm(t *testing.T) {
	want := []string{`@stint/1 at 1 main-0 0 "" f4f21e2a`, "plain", `@stint/1 out 1 main-0 6 "\xff\r" 18a87587`}
	if diff := cmp.Diff(want, encode(Options{}, "plain\n", "\xff\r")); diff != "" {
		t.Error(diff)
	}
}

func TestALaterVersionIsRefused(t *testing.T) {
	record := frame{kindRecord, 1, "main-0", 0, `{"version":3,"state":{"of":"a new kind"}}`}.appendTo(nil)
	for _, line := range []string{"@stint/2 anything", string(record)} {
		if _, err := new(Decoder).Feed(time.Time{}, line); !errors.Is(err, job.ErrUnsupported) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(strings.Join(encode(Options{}, "plain\n", "\xff\r"), "\n"))
	f.Fuzz(func(t *testing.T, text string) {
		decode(t, splitLines(text))
		if got := decode(t, careless(encode(Options{}, text))); got.logs[1] != text {
			t.Errorf("got %q", got.logs[1])
		}
	})
}

func TestTheEnvironmentTravelsAmongTheOutput(t *testing.T) {
	want := job.Environment{Python: "3.12.4", Packages: map[string]string{}}
	for i := range 300 {
		want.Packages[fmt.Sprint("package-", i)] = "1.0"
	}
	var out bytes.Buffer
	e := NewEncoder(&out, Options{})
	_ = e.Begin(1, "main-0")
	fmt.Fprint(e, "before\nhalf")
	_ = e.Environment(want)
	fmt.Fprint(e, " a line\n")
	lines := careless(splitLines(out.String()))
	var got *job.Environment
	var d Decoder
	for _, line := range lines {
		events, _ := d.Feed(time.Time{}, line)
		if len(events) > 0 && events[0].Environment != nil {
			got = events[0].Environment
		}
	}
	if diff := cmp.Diff(&want, got); diff != "" {
		t.Error(diff)
	}
	if log := decode(t, lines).logs[1]; log != "before\nhalf a line\n" {
		t.Errorf("the log is %q", log)
	}
}
