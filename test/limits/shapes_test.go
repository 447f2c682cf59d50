//go:build !race

package limits

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

// shape is an input that would cost far more than its size if it were handled carelessly.
type shape struct {
	name string
	try  func(s *sandbox) []string
	// refusal is empty for one that must work.
	refusal string
	heavy   bool
}

// room is what a file may hold, less a little for the rest of it.
const room = 4<<20 - 1000

// laughs returns anchors up to *l30, each of which holds the last one nine times.
func laughs(wrap string) string {
	text := "x-l0: &l0 {a: b}\n"
	for i := range 30 {
		text += fmt.Sprintf("x-l%d: &l%[1]d "+wrap+"\n", i+1, rep(fmt.Sprintf("*l%d, ", i), 9))
	}
	return text
}

func ignoring(rules string) func(*sandbox) []string {
	return func(s *sandbox) []string {
		s.Write(".stintignore", rules)
		for i := range 200 {
			s.Write(rep("a/", 40)+rep("a", 200)+strconv.Itoa(i), "")
		}
		return run("--dry-run")
	}
}

func file(text func() string, flags ...string) func(*sandbox) []string {
	return func(s *sandbox) []string { return s.runFile(text(), flags...) }
}

func trials(name string, text func() string) func(*sandbox) []string {
	return func(s *sandbox) []string {
		return s.runFile(sweeping, "--dry-run", "--trials", s.outside(name, text()))
	}
}

var shapes = []shape{
	{name: "a billion laughs", refusal: "limit of 16MiB", try: file(func() string { return trivial + laughs("[%s]") })},
	{name: "a billion merges", refusal: "limit of 16MiB", try: file(func() string { return trivial + laughs("{<<: [%s]}") })},
	{name: "a billion laughs in a manifest", refusal: "limit of 16MiB",
		try: file(func() string { return "apiVersion: v1\nkind: Job\n" + laughs("[%s]") }, onKubernetes...)},
	{name: "a billion laughs in an ADS file", refusal: "limit of 16MiB", try: file(func() string { return laughs("[%s]") + adsFile("A: *l30") })},
	{name: "a billion laughs in the config", refusal: "limit of 16MiB", try: func(s *sandbox) []string {
		s.outside("config.yaml", laughs("[%s]"))
		return []string{"target", "add", "a", "--backend", "local"}
	}},
	{name: "an alias of itself", refusal: "refers to a value that holds it", try: file(func() string { return "env: &a {<<: *a}" })},
	{name: "only brackets", refusal: "more than 100 deep", try: file(func() string { return rep("[", room) })},
	{name: "only brackets, closed", refusal: "more than 100 deep", try: file(func() string { return rep("[", room/2) + rep("]", room/2) })},
	{name: "only dashes", refusal: "more than 100 deep", try: file(func() string { return rep("- ", room/2) })},
	{name: "a deep setting", refusal: "more than 100 deep", try: func(*sandbox) []string { return run("--set", "env="+rep("[", 100_000)) }},
	{name: "an endless job file", refusal: "limit of 4MiB", try: func(*sandbox) []string { return []string{"run", "-f", "/dev/zero"} }},
	{name: "an endless env file", refusal: "limit of 1MiB", try: func(*sandbox) []string { return run("--env-file", "/dev/zero") }},
	{name: "a grid of 10^100", refusal: "10000 trials",
		try: file(func() string {
			return trivial + "sweep:\n  grid:\n" + numbered("    k%d: [0,1,2,3,4,5,6,7,8,9]\n", 100)
		})},
	{name: "a mistake on every line", refusal: "more problems", try: file(func() string { return trivial + "env:\n" + numbered("  A %d: x\n", 20_000) })},
	{name: "a long wrong value", refusal: "must be up to 48", try: file(func() string { return trivial + "id: " + rep("A", room) })},
	{name: "a long wrong size", refusal: "is not a size", try: file(func() string { return trivial + "resources: {memory: " + rep("x", room) + "}" })},
	{name: "a key repeated in an ADS file", try: file(func() string { return adsFile(rep("A: b, ", 20_000)) }, buildOnAWS...)},
	{name: "an ADS name of unclosed braces", refusal: "255 characters",
		try: file(func() string { return adsFile("") + "  name: " + rep("${", room/2) }, buildOnAWS...)},
	{name: "many roles that share many variables", refusal: "limit is 32",
		try: file(func() string {
			return trivial + "env:\n" + numbered("  A%d: x\n", 20_000) + "roles:\n" + numbered("  r%d: 1\n", 20_000)
		})},
	{name: "JSON lines and then blanks", refusal: "10000 trials",
		try: trials("t.jsonl", func() string { return rep("{}\n", 100_000) + rep(" ", room-300_000) })},
	{name: "a table padded with empty columns", try: trials("t.csv", func() string { return "a" + rep(",", 1<<20) + "\n" + numbered("%d\n", 10_000) })},
	{name: "ignore rules that backtrack", try: ignoring(rep("*a", 100) + "b*\n" + rep("**/a/", 30) + "b/**\n")},
	{name: "an ignore rule of stars", try: ignoring("a" + rep("*", 1<<20-10) + "b*")},
	{name: "an ignore rule of one bracket", try: ignoring("[" + rep("[:", 1<<19-10) + "x]")},
	{name: "a glob to keep that backtracks", try: func(*sandbox) []string {
		return []string{"run", "--keep", rep("*a", 100) + "b", "--keep", rep("**/a/", 15) + "b", "--",
			"sh", "-c", `mkdir -p "$0" && touch "$0/$1"`, rep("a/", 40), rep("a", 200)}
	}},

	{name: "the most values that a file can hold", heavy: true, try: file(func() string { return trivial + "x-a: [" + rep("1,", room/2) + "]" })},
	{name: "the most keys that a file can hold", heavy: true, refusal: "given twice", try: file(func() string { return trivial + "x-a: {" + rep("a,", room/2) + "}" })},
	{name: "the most values in JSON", heavy: true, try: file(func() string { return `{"command": "true", "x-a": [` + rep("1,", room/2) + "1]}" })},
	{name: "the most documents", heavy: true, refusal: "a second document", try: file(func() string { return rep("--- a\n", room/6) })},
	{name: "merge keys within merge keys", heavy: true,
		try: file(func() string {
			return trivial + "x-a: " + rep("{<<: ", 98) + "{" + numbered("%x,", 200_000) + "}" + rep("}", 98)
		})},
	{name: "a manifest of the most values", heavy: true,
		try: file(func() string {
			return strings.Replace(manifest, "image: i", "image: i, args: ["+rep("a,", 200_000)+"]", 1)
		}, onKubernetes...)},
	{name: "a SageMaker request of the most values", heavy: true, refusal: "limit is 0 to 100",
		try: file(func() string {
			return sageMaker + `, "HyperParameters": {` + numbered(`"%x": "",`, 300_000) + `"z": ""}}`
		}, onAWS...)},
	{name: "overrides for 300,000 targets", heavy: true, try: file(func() string { return trivial + "targets: {" + numbered("%x: {}, ", 300_000) + "}" })},
	{name: "100,000 targets", heavy: true, try: func(s *sandbox) []string {
		s.outside("config.yaml", "targets:\n"+numbered("  t%d: {backend: local}\n", 100_000))
		return run()
	}},
	{name: "100,000 inputs", heavy: true, try: file(func() string { return trivial + "inputs:\n" + numbered("- /tmp:d%d\n", 100_000) }, "--dry-run")},
	{name: "the most roles with the most variables", heavy: true,
		try: file(func() string {
			return trivial + "env:\n" + numbered("  A%x: x\n", 80_000) + "roles:\n" + numbered("  r%d: 1\n", 32)
		}, "--dry-run")},
	{name: "the most ignore rules", heavy: true, try: ignoring(numbered("*%x*\n", 125_000))},
}

func tryShapes(t *testing.T, heavy bool) {
	for _, sh := range shapes {
		if sh.heavy != heavy {
			continue
		}
		t.Run(sh.name, func(t *testing.T) {
			if !heavy {
				t.Parallel()
			}
			if s := newSandbox(t, usual); sh.refusal == "" {
				s.works(sh.try(s))
			} else {
				s.refuses(sh.try(s), sh.refusal)
			}
		})
	}
}

func TestNoInputCostsFarMoreThanItsSize(t *testing.T) { tryShapes(t, false) }

// tryLongLine has each replica print one line with no end.
func tryLongLine(t *testing.T, size job.Bytes) {
	for _, nodes := range []job.Bytes{1, 2} {
		s := newSandbox(t, caps{memory: 512 * job.MiB, cpu: usual.cpu})
		script := fmt.Sprintf(`head -c %d /dev/zero | tr '\0' =`, size)
		for _, args := range [][]string{{"run", "--id", "long", "--nodes", fmt.Sprint(int(nodes)), "--", "sh", "-c", script}, {"logs", "long", "--tail", "1"}} {
			// Several replicas' output has a prefix wherever it changes hands.
			if got := s.works(args); got < nodes*size || got > nodes*size+(nodes-1)*size/100 {
				t.Errorf("%s printed %d bytes of %d lines of %d", args[0], got, nodes, size)
			}
		}
	}
}

func TestALogLineHasNoLimit(t *testing.T) { tryLongLine(t, 20*job.MiB) }
