//go:build !race

package limits

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

// limit is one way of reaching a limit of the manual.
type limit struct {
	// row is the first cell of its row there, and stated is part of the second.
	row, stated string
	way         string
	most        job.Bytes
	// try returns the arguments of a command that has n of the thing.
	try     func(s *sandbox, n int) []string
	refusal string
	// heavy marks what takes too long for every run.
	heavy bool
	// cpu replaces the usual cap at the limit.
	cpu time.Duration
}

var rep = strings.Repeat

// numbered joins format, with each number below n.
func numbered(format string, n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

// padded fills text up to n bytes with a comment.
func padded(text string, n int) string { return text + "\n#" + rep("x", n-len(text)-2) }

func run(flags ...string) []string {
	return slices.Concat([]string{"run"}, flags, []string{"--", "true"})
}

const (
	trivial   = "command: ['true']\n"
	sweeping  = "command: [echo, '{{a}}']\n"
	ecrImage  = "123456789012.dkr.ecr.us-east-1.amazonaws.com/i"
	sageMaker = `{"TrainingJobName": "a", "RoleArn": "arn:aws:iam::123456789012:role/train",
"AlgorithmSpecification": {"TrainingImage": "` + ecrImage + `", "TrainingInputMode": "File"}, "OutputDataConfig": {"S3OutputPath": "s3://bucket/out"},
"ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 1}, "StoppingCondition": {"MaxRuntimeInSeconds": 600}`
	manifest = "{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: {spec: {containers: [{name: a, image: i}]}}}}\n"
)

var (
	onAWS        = []string{"--on", "aws", "--dry-run", "-o", "json"}
	onKubernetes = []string{"--on", "kubernetes", "--dry-run"}
	buildOnAWS   = slices.Concat(onAWS, []string{"--image", ecrImage, "--instance-type", "ml.m5.large"})
)

func adsFile(env string) string {
	return "kind: job\nspec:\n  runtime:\n    type: container\n    spec: {image: i, entrypoint: ['true'], env: {" + env + "}}\n"
}

var limits = slices.Concat(fileLimits, specLimits, folderLimits)

var fileLimits = []limit{
	{row: "A job, config or trial file", stated: "4 MiB", way: "job", most: 4 * job.MiB, refusal: "limit of 4MiB",
		try: func(s *sandbox, n int) []string { return s.runFile(padded(trivial, n)) }},
	{row: "A job, config or trial file", stated: "4 MiB", way: "stdin", most: 4 * job.MiB, refusal: "limit of 4MiB",
		try: func(s *sandbox, n int) []string {
			s.stdin = strings.NewReader(padded(trivial, n))
			return []string{"run", "-f", "-"}
		}},
	{row: "A job, config or trial file", stated: "4 MiB", way: "config", most: 4 * job.MiB, refusal: "limit of 4MiB",
		try: func(s *sandbox, n int) []string {
			s.outside("config.yaml", padded(targets, n))
			return []string{"target", "ls"}
		}},
	{row: "A job, config or trial file", stated: "4 MiB", way: "trials", most: 4 * job.MiB, refusal: "limit of 4MiB",
		try: func(s *sandbox, n int) []string {
			return s.runFile(sweeping, "--trials", s.outside("trials.yaml", padded("- {a: 1}", n)))
		}},
	{row: "A job, config or trial file", stated: "4 MiB", way: "SageMaker", most: 4 * job.MiB, refusal: "limit of 4MiB",
		try: func(s *sandbox, n int) []string {
			return s.runFile(sageMaker+rep(" ", n-len(sageMaker)-1)+"}", onAWS...)
		}},
	{row: "An env, secret or ignore file", stated: "1 MiB", way: "env", most: job.MiB, refusal: "limit of 1MiB",
		try: func(s *sandbox, n int) []string { return run("--env-file", s.outside("env", padded("A=1", n))) }},
	{row: "An env, secret or ignore file", stated: "1 MiB", way: "secret", most: job.MiB, refusal: "limit of 1MiB",
		try: func(s *sandbox, n int) []string { return run("--secret-file", s.outside("env", padded("A=1", n))) }},
	{row: "An env, secret or ignore file", stated: "1 MiB", way: "ignore", most: job.MiB, refusal: "limit of 1 MiB",
		try: func(s *sandbox, n int) []string {
			s.Write(".stintignore", padded("*.bin", n))
			return run()
		}},
	{row: "Nesting in a file", stated: "100 levels", way: "YAML", most: 100, refusal: "more than 100 deep",
		try: func(s *sandbox, n int) []string { return s.runFile(trivial + "x-a: " + rep("[", n) + rep("]", n)) }},
	{row: "Nesting in a file", stated: "100 levels", way: "JSON", most: 100, refusal: "more than 100 deep",
		try: func(s *sandbox, n int) []string {
			return s.runFile(`{"command": ["true"], "x-a": ` + rep("[", n) + rep("]", n) + "}")
		}},
	{row: "Nesting in a file", stated: "100 levels", way: "aliases", most: 100, refusal: "more than 100 deep",
		try: func(s *sandbox, n int) []string {
			return s.runFile(trivial + "x-a: &a " + rep("[", 50) + rep("]", 50) + "\nx-b: " + rep("[", n-50) + "*a" + rep("]", n-50))
		}},
	{row: "What a file's aliases and merge keys repeat", stated: "16 MiB", way: "aliases", most: 16, refusal: "limit of 16MiB",
		try: func(s *sandbox, n int) []string {
			return s.runFile(trivial + "x-a: &a " + rep("x", 1<<20-100) + "\nx-b: [" + rep("*a, ", n) + "]")
		}},
	{row: "What a file's aliases and merge keys repeat", stated: "16 MiB", way: "merge keys", most: 16, refusal: "limit of 16MiB",
		try: func(s *sandbox, n int) []string {
			return s.runFile(trivial + "x-a: &a {k: " + rep("x", 1<<20-100) + "}\nx-b: [" + rep("{<<: *a}, ", n) + "]")
		}},
	{row: "What `${NAME}` adds to an ADS file's env", stated: "1 MiB", way: "size", most: 16, refusal: "limit of 1MiB",
		try: func(s *sandbox, n int) []string {
			return s.runFile(adsFile("A: "+rep("x", 64<<10)+numbered(", B%d: '${A}'", n)), buildOnAWS...)
		}},
	{row: "What `${NAME}` adds to an ADS file's env", stated: "10 steps", way: "steps", most: 10, refusal: "more than 10",
		try: func(s *sandbox, n int) []string {
			env := fmt.Sprintf("A%02d: x", n)
			for i := range n {
				env += fmt.Sprintf(", A%02d: '${A%02d}'", i, i+1)
			}
			return s.runFile(adsFile(env), buildOnAWS...)
		}},
	{row: "Objects in a Kubernetes manifest", stated: "100", most: 100, refusal: "at most 100",
		try: func(s *sandbox, n int) []string {
			return s.runFile(manifest+numbered("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c%d}}\n", n-1), onKubernetes...)
		}},
}

var specLimits = []limit{
	{row: "ID", stated: "48", most: 48, refusal: "up to 48",
		try: func(_ *sandbox, n int) []string { return run("--id", rep("a", n)) }},
	{row: "Name", stated: "255", most: 255, refusal: "255 characters",
		try: func(_ *sandbox, n int) []string { return run("--name", rep("語", n)) }},
	{row: "A target's name", stated: "63", most: 63, refusal: "up to 63",
		try: func(s *sandbox, n int) []string {
			s.outside("config.yaml", "targets: {"+rep("t", n)+": {backend: local}}")
			return run("--on", rep("t", n))
		}},
	{row: "Labels", stated: "64", way: "count", most: 64, refusal: "limit is 64",
		try: func(_ *sandbox, n int) []string { return run(strings.Fields(numbered("--label k%d=v ", n))...) }},
	{row: "Labels", stated: "255", way: "length", most: 255, refusal: "255 characters",
		try: func(_ *sandbox, n int) []string { return run("--label", rep("語", n)+"="+rep("語", n)) }},
	{row: "An argument, or a variable or secret with its name", stated: "128 KiB", way: "argument", most: 128*job.KiB - 1, refusal: "at most 131071",
		try: func(s *sandbox, n int) []string { return s.runFile("command: ['true', " + rep("x", n) + "]") }},
	{row: "An argument, or a variable or secret with its name", stated: "128 KiB", way: "variable", most: 128*job.KiB - 1, refusal: "at most 131071",
		try: func(s *sandbox, n int) []string { return run("--env-file", s.outside("env", "NAME="+rep("x", n-5))) }},
	{row: "An argument, or a variable or secret with its name", stated: "128 KiB", way: "secret", most: 128*job.KiB - 1, refusal: "at most 131071",
		try: func(s *sandbox, n int) []string { return run("--secret-file", s.outside("env", "NAME="+rep("x", n-5))) }},
	{row: "A command's arguments and variables together", stated: "1.5 MiB", way: "long", most: 15, refusal: "limit is 1536 KiB",
		try: func(s *sandbox, n int) []string {
			return s.runFile("command: ['true'" + rep(", "+rep("x", 100<<10), n-5) + "]\nenv:\n" + numbered("  A%d: "+rep("x", 100<<10)+"\n", 5))
		}},
	// Each also takes a pointer and a NUL.
	{row: "A command's arguments and variables together", stated: "1.5 MiB", way: "many", most: 1536 * job.KiB / 10, refusal: "limit is 1536 KiB",
		try: func(s *sandbox, n int) []string { return s.runFile("command: [':'"+rep(", x", n-1)+"]", "--dry-run") }},
	{row: "Replicas", stated: "4,096", way: "remote", most: 4096, refusal: "4096 replicas",
		try: func(_ *sandbox, n int) []string {
			return run(append(onKubernetes, "--image", "i", "--nodes", strconv.Itoa(n))...)
		}},
	{row: "Replicas", stated: "256", way: "local", most: 256, refusal: "at most 256", heavy: true,
		try: func(_ *sandbox, n int) []string { return run("--nodes", strconv.Itoa(n)) }},
	{row: "Roles", stated: "32", most: 32, refusal: "limit is 32",
		try: func(_ *sandbox, n int) []string {
			return run(append(strings.Fields(numbered("--role r%d=1 ", n)), "--dry-run")...)
		}},
	{row: "A sweep", stated: "10,000 trials", way: "grid", most: 10_000, refusal: "10000 trials",
		try: func(s *sandbox, n int) []string {
			return s.runFile(sweeping+"sweep: {grid: {a: ["+numbered("%d, ", n)+"]}}", "--dry-run")
		}},
	{row: "A sweep", stated: "10,000 trials", way: "table", most: 10_000, refusal: "10000 trials",
		try: func(s *sandbox, n int) []string {
			return s.runFile(sweeping, "--dry-run", "--trials", s.outside("t.csv", "a\n"+numbered("%d\n", n)))
		}},
	{row: "A sweep", stated: "10,000 trials", way: "JSON lines, all run", most: 10_000, refusal: "10000 trials", heavy: true,
		try: func(s *sandbox, n int) []string {
			return s.runFile(sweeping, "--trials", s.outside("t.jsonl", numbered("{\"a\": %d}\n", n)))
		}},
	{row: "A sweep", stated: "256 keys", way: "keys", most: 256, refusal: "limit is 256",
		try: func(s *sandbox, n int) []string {
			return s.runFile("command: [echo" + numbered(", '{{k%d}}'", n) + "]\nsweep:\n  grid:\n" + numbered("    k%d: 1\n", n))
		}},
	{row: "A sweep", stated: "16 MiB", way: "parameters", most: 1023, refusal: "limit is 16 MiB",
		try: func(s *sandbox, n int) []string {
			grid := "sweep: {grid: {a: " + rep("x", 16<<10) + ", b: [" + numbered("%d, ", n) + "]}}"
			return s.runFile("command: [echo, '{{a}}{{b}}']\n"+grid, "-d", "--hold")
		}},
	{row: "Retries", stated: "1,000", most: 1000, refusal: "to 1000",
		try: func(_ *sandbox, n int) []string { return run("--retries", strconv.Itoa(n)) }},
}

var folderLimits = []limit{
	{row: "A snapshot", stated: "1 GiB", way: "size", most: job.GiB, refusal: "limit of 1 GiB", heavy: true,
		try: func(s *sandbox, n int) []string {
			s.sparse("weights", n)
			return run()
		}},
	{row: "A snapshot", stated: "200,000", way: "count", most: 200_000, refusal: "limit of 200000", heavy: true,
		try: func(s *sandbox, n int) []string {
			s.crowd(".", n)
			return run()
		}},
	{row: "An uploaded input", stated: "100 GiB", way: "size", most: 100 * job.GiB, refusal: "limit of 100 GiB", heavy: true, cpu: 10 * time.Minute,
		try: func(s *sandbox, n int) []string {
			s.sparse("set", n)
			return run(append(buildOnAWS, "--no-workdir", "--input", "set")...)
		}},
	{row: "An uploaded input", stated: "1,000,000", way: "count", most: 1_000_000, refusal: "limit of 1000000", heavy: true,
		try: func(s *sandbox, n int) []string {
			s.crowd("set", n)
			return run(append(buildOnAWS, "--no-workdir", "--input", "set")...)
		}},
	{row: "Folders above a file of either", stated: "256", most: 256, refusal: "more than 256 folders",
		try: func(s *sandbox, n int) []string {
			name := rep("d/", n) + "file"
			s.Write(name, "deep")
			return []string{"run", "--", "cat", name}
		}},
}

// sparse makes a file of zeros that takes no room.
func (s *sandbox) sparse(name string, size int) {
	s.Check(os.Truncate(s.Write(name, ""), int64(size)))
}

// crowd puts n files and folders in dir. Most are hard links, so that the disk does not run out of inodes.
func (s *sandbox) crowd(dir string, n int) {
	const each = 10_000
	for start := 0; start < n; start += each {
		first := s.Write(fmt.Sprintf("%s/%d/first", dir, start), "")
		if n-start == 1 {
			s.Check(os.Remove(first))
		}
		for i := start + 2; i < min(start+each, n); i++ {
			s.Check(os.Link(first, first+strconv.Itoa(i)))
		}
	}
}

func tryLimits(t *testing.T, heavy bool) {
	for _, l := range limits {
		if l.heavy != heavy {
			continue
		}
		t.Run(strings.TrimSpace(l.row+" "+l.way), func(t *testing.T) {
			if !heavy {
				t.Parallel()
			}
			at := newSandbox(t, caps{memory: usual.memory, cpu: max(l.cpu, usual.cpu)})
			at.works(l.try(at, int(l.most)))
			past := newSandbox(t, usual)
			past.refuses(l.try(past, int(l.most)+1), l.refusal)
		})
	}
}

func TestEachLimitIsReachedAndHolds(t *testing.T) { tryLimits(t, false) }

func TestTheManualStatesTheLimitsThatAreTried(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testbin.Root(t), "docs", "jobs.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| What | Limit |\n|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string]string{}
	for line := range strings.Lines(table) {
		row, stated, _ := strings.Cut(strings.Trim(line, "| \n"), " | ")
		rows[row] = stated
		if !slices.ContainsFunc(limits, func(l limit) bool { return l.row == row }) {
			t.Errorf("nothing tries the limit on %q", row)
		}
	}
	for _, l := range limits {
		if !strings.Contains(rows[l.row], l.stated) {
			t.Errorf("the manual gives %q for %q, and the test %q", rows[l.row], l.row, l.stated)
		}
	}
}
