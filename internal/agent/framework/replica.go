package framework

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/plan"
)

// replica is the input of a framework's launcher.
type replica struct {
	*launch.Replica
	tempDir string
	members []launch.Member
	// wrapper is the job's entrypoint, and command what follows it.
	wrapper, command []string
	env              map[string]string
	// localOnly means that mpirun starts the workers as its own children, which needs no network.
	localOnly bool
}

// temp returns the path of a name in the replica's temporary folder.
func (r *replica) temp(name string) string { return filepath.Join(r.tempDir, name) }

// process returns argv inside the job's entrypoint.
func (r *replica) process(argv ...string) launch.Process {
	return launch.Process{Argv: slices.Concat(r.wrapper, argv), Env: r.env}
}

// unchanged runs the job's own command, in the environment set so far.
func (r *replica) unchanged() launch.Launch { return launch.Launch{Main: r.process(r.command...)} }

// set sets a variable that the job did not set itself. It does replace an
// inherited one, which may belong to the job that this one was submitted from.
func (r *replica) set(name string, value any) {
	if _, own := r.Slot.Role.Env[name]; !own {
		r.env[name] = fmt.Sprint(value)
	}
}

// setDefault sets a variable that has no value yet.
func (r *replica) setDefault(name, value string) { r.env[name] = cmp.Or(r.env[name], value) }

// unsetInherited removes the variables with these prefixes that the job did not set itself.
func (r *replica) unsetInherited(prefixes ...string) {
	maps.DeleteFunc(r.env, func(name, _ string) bool {
		_, own := r.Slot.Role.Env[name]
		return !own && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}

// self returns this replica among the members.
func (r *replica) self() launch.Member {
	if i := r.indexIn(r.members); i >= 0 {
		return r.members[i]
	}
	return launch.Member{Name: r.Slot.Name(), Role: r.Slot.Role.Name, Index: r.Slot.Index, Rank: r.Slot.Rank}
}

func (r *replica) indexIn(members []launch.Member) int {
	return slices.IndexFunc(members, func(m launch.Member) bool { return m.Rank == r.Slot.Rank })
}

// inRoles returns the members that have one of the roles.
func inRoles(members []launch.Member, roles ...string) []launch.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m launch.Member) bool { return !slices.Contains(roles, m.Role) })
}

// procs returns how many processes the framework starts on the replica of a rank.
func (r *replica) procs(rank int) int {
	gpus := r.Resources().GPUs
	if slot, ok := r.Plan.Spec.Slot(rank); ok {
		gpus = slot.Role.Resources.GPUs
	}
	return cmp.Or(r.Plan.Spec.ProcsPerNode, gpus, 1)
}

// cores returns the replica's whole CPUs, or 0 if it did not ask for any.
func (r *replica) cores() int { return int(math.Ceil(r.Resources().CPUs)) }

// key derives a key for one purpose, so that the job's own key never leaves the agent.
func (r *replica) key(purpose string) ([]byte, error) {
	secret := r.Secrets[plan.KeySecret]
	if secret == "" {
		if len(r.Plan.Spec.Slots()) > 1 || r.Plan.Spec.Nodes.Elastic() {
			return nil, errors.New("the job has no key with which its replicas could know each other")
		}
		secret = rand.Text()
	}
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%s\x00%s", purpose, r.JobID)
	return mac.Sum(nil), nil
}

// address returns HOST:PORT for one of a member's ports.
func address(m launch.Member, port int) string {
	return net.JoinHostPort(m.Host, strconv.Itoa(m.Ports[port]))
}

// pythonArgs returns what follows the interpreter when the command is a Python
// program that does not launch its own processes.
func (r *replica) pythonArgs() (args []string, ok bool) {
	if len(r.command) < 2 || !plan.IsPython(r.command[0]) || slices.ContainsFunc(r.wrapper, plan.IsLauncher) {
		return nil, false
	}
	args = r.command[1:]
	program := slices.IndexFunc(args, func(word string) bool { return word == "" || word[0] != '-' })
	return args, program < 0 || !plan.IsLauncher(args[program])
}

// calls reports whether the command, or the shell script that it runs, names one of the programs.
func (r *replica) calls(programs ...string) bool {
	return slices.ContainsFunc(r.words(), func(word string) bool { return slices.Contains(programs, filepath.Base(word)) })
}

// words returns those of the command and of the shell scripts that it runs, without the arguments of a Python.
func (r *replica) words() []string {
	words := slices.Concat(r.wrapper, r.command[:min(1, len(r.command))])
	if len(r.command) > 0 && !plan.IsPython(r.command[0]) {
		for _, arg := range r.command[1:] {
			if filepath.Ext(arg) == ".sh" {
				script, _ := os.ReadFile(r.Abs(arg)) // The shell reports one that is missing.
				words = append(words, shellWords(string(script))...)
			}
			words = append(words, shellWords(arg)...)
		}
	}
	return words
}

// shellWords splits a script roughly, and leaves out its comments.
func shellWords(script string) (words []string) {
	for line := range strings.Lines(script) {
		line, _, _ = strings.Cut(" "+line, " #")
		words = append(words, strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(" \t\r\n;&|()", c) })...)
	}
	return words
}
