package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

// Transcripts runs each .txtar file in dir as a subtest, as a user that newUser makes. The files at the end of a
// transcript are put in that user's project, which is $WORK, and $EXAMPLES is the examples folder.
//
// The language is [testscript]'s, with the user's Commands and these:
//
//	stint ARG...               run stint, which must succeed; after "!" it must fail
//	exits CODE PROGRAM ARG...  run a program, which must exit with that code
//	await TEXT PROGRAM ARG...  repeat a program until it succeeds and its standard output holds the text
//	await-file FILE PROGRAM... repeat a program, which must succeed, until there is something in the file
//	stdout-is [LINE...]        the last standard output is exactly these lines
//	json PATH VALUE            the last standard output has this value at a path such as replicas.0.name, *.id or length
//	keep NAME [PATH]           put the last standard output, or the value at a path of its JSON, in a variable
//	state ID STATE [REASON]    the job is now in this state, with this reason or none
//	await-state ID STATE       wait until the job is in this state
//	await-log ID TEXT          wait until the job's log holds the text
//	attempts ID OUTCOME...     the reason for which each attempt ended, or its state if it has none
//	slow                       leave the transcript to the full suite
func Transcripts(t *testing.T, dir string, newUser func(*testing.T) *User) {
	files, _ := filepath.Glob(filepath.Join(dir, "*.txtar"))
	if len(files) == 0 {
		t.Fatalf("%s holds no transcript", dir)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) { newUser(t).RunTranscript(file) })
	}
}

// RunTranscript runs one of the files that [Transcripts] describes.
func (u *User) RunTranscript(file string) {
	u.OnPath(testbin.Dir(u))
	testscript.RunT(sameTest{u.T}, testscript.Params{
		Files:    []string{file},
		Deadline: time.Now().Add(4 * u.Patience),
		Cmds:     u.transcriptCommands(),
		Setup: func(env *testscript.Env) error {
			env.Cd = u.Project
			// testscript turns ${$} into a dollar sign through the variable of that name.
			env.Vars = slices.Concat(u.Env, []string{"WORK=" + u.Project, "EXAMPLES=" + filepath.Join(testbin.Root(u), "examples"), "$=$"})
			// It has unpacked the transcript's files in a folder of its own, beside an empty .tmp.
			if err := os.Remove(filepath.Join(env.WorkDir, ".tmp")); err != nil {
				return err
			}
			return os.CopyFS(u.Project, os.DirFS(env.WorkDir))
		},
	})
}

// sameTest keeps testscript from starting a subtest, so that a transcript and its user share one test.
type sameTest struct{ *testing.T }

func (t sameTest) Run(_ string, test func(testscript.T)) { test(t) }
func (sameTest) Parallel()                               {}
func (sameTest) Verbose() bool                           { return testing.Verbose() }

type transcriptCommand = func(ts *testscript.TestScript, negated bool, args []string)

func (u *User) transcriptCommands() map[string]transcriptCommand {
	commands := map[string]transcriptCommand{"stint": runStint}
	add := func(name string, minArgs int, run func(ts *testscript.TestScript, args []string)) {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated || len(args) < minArgs {
				ts.Fatalf("%s takes at least %d arguments, and no !", name, minArgs)
			}
			run(ts, args)
			if u.Failed() {
				ts.Fatalf("%s failed", name) // this names the transcript's line
			}
		}
	}
	add("exits", 2, func(ts *testscript.TestScript, args []string) { u.Equal(exitCode(ts, args[1], args[2:]), args[0]) })
	add("await", 2, func(ts *testscript.TestScript, args []string) {
		u.Eventually(func() error {
			if err := ts.Exec(args[1], args[2:]...); err != nil {
				return err
			}
			return missing(ts.ReadFile("stdout"), args[:1])
		})
	})
	add("await-file", 2, func(ts *testscript.TestScript, args []string) {
		u.Await(args[0], func() bool {
			ts.Check(ts.Exec(args[1], args[2:]...))
			info, err := os.Stat(ts.MkAbs(args[0]))
			return err == nil && info.Size() > 0
		})
	})
	add("stdout-is", 0, func(ts *testscript.TestScript, lines []string) {
		u.Equal(ts.ReadFile("stdout"), strings.Join(append(lines, ""), "\n"))
	})
	add("json", 2, func(ts *testscript.TestScript, args []string) { u.Equal(printedAt(ts, args[0]), args[1]) })
	add("keep", 1, func(ts *testscript.TestScript, args []string) {
		value := strings.TrimSpace(ts.ReadFile("stdout"))
		if len(args) > 1 {
			value = printedAt(ts, args[1])
		}
		ts.Setenv(args[0], value)
	})
	add("state", 2, func(_ *testscript.TestScript, args []string) {
		u.WantState(args[0], job.State(args[1]), job.Reason(strings.Join(args[2:], " ")))
	})
	add("await-state", 2, func(_ *testscript.TestScript, args []string) { u.AwaitState(args[0], job.State(args[1])) })
	add("await-log", 2, func(_ *testscript.TestScript, args []string) { u.AwaitLog(args[0], args[1], 1) })
	add("attempts", 2, func(_ *testscript.TestScript, args []string) { u.WantAttempts(args[0], args[1:]...) })
	add("slow", 0, func(*testscript.TestScript, []string) { Slow(u) })
	for name, run := range u.Commands {
		add(name, 0, func(ts *testscript.TestScript, args []string) {
			before := len(u.Env)
			run(args...)
			for _, variable := range u.Env[before:] {
				key, value, _ := strings.Cut(variable, "=")
				ts.Setenv(key, value)
			}
		})
	}
	return commands
}

func runStint(ts *testscript.TestScript, negated bool, args []string) {
	code := exitCode(ts, "stint", args)
	failed := code != 0
	if failed != negated {
		ts.Fatalf("stint exited with %d", code)
	}
}

func exitCode(ts *testscript.TestScript, program string, args []string) int {
	err := ts.Exec(program, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	ts.Check(err)
	return 0
}

// printedAt returns the text of the value at a dotted path in the JSON that the last command printed.
func printedAt(ts *testscript.TestScript, path string) string {
	var value any
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &value))
	return fmt.Sprint(valueAt(value, strings.Split(path, ".")))
}

// valueAt follows a path of keys and indexes through decoded JSON, and returns nil if nothing is there.
// In an array, the step * follows the rest of the path from every item, and the step length counts the items.
func valueAt(value any, path []string) any {
	if len(path) == 0 {
		return value
	}
	step := path[0]
	rest := path[1:]
	items, isArray := value.([]any)
	if !isArray {
		fields, _ := value.(map[string]any)
		return valueAt(fields[step], rest)
	}
	if step == "length" {
		return len(items)
	}
	var found []any
	for i, item := range items {
		if step == strconv.Itoa(i) {
			return valueAt(item, rest)
		}
		found = append(found, valueAt(item, rest))
	}
	if step == "*" {
		return found
	}
	return nil
}
