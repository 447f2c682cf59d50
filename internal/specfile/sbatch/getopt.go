package sbatch

import (
	"fmt"
	"slices"
	"strings"
)

// Grammar lists a command's options, each as NAME or NAME,LETTER, with spaces between them.
type Grammar struct {
	// Switches take no value.
	Switches string
	// Optional ones take a value only if it is attached, as in --exclusive=user or -K1.
	Optional string
	// Valued ones take the next word if none is attached.
	Valued string
}

// shared are the options with a value that sbatch and srun both have.
const shared = "account,A acctg-freq autocomplete bb bbf begin,b chdir,D cluster cluster-constraint clusters,M comment constraint,C container container-id " +
	"context core-spec,S cores-per-socket cpu-freq cpus-per-gpu cpus-per-task,c deadline delay-boot dependency,d distribution,m error,e " +
	"exclude,x export extra extra-node-info,B gpu-bind gpu-freq gpus,G gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint " +
	"input,i job-name,J licenses,L mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile,F nodelist,w " +
	"nodes,N ntasks,n ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode output,o partition,p prefer " +
	"priority profile qos,q reservation resources segment signal sockets-per-node switches tasks-per-node thread-spec threads-per-core " +
	"time,t time-min tmp tres-bind tres-per-task wckey"

// The options of Slurm's commands, from release 20.11 on. A site's plugins may add others.
var (
	Sbatch = Grammar{
		Switches: "consolidate-segments contiguous external help,h hold,H ignore-pbs no-requeue overcommit,O oversubscribe,s parsable quiet,Q " +
			"reboot spread-job spread-segments stepmgr test-only usage use-min-nodes verbose,v version,V wait,W",
		Optional: "exclusive get-user-env nice no-kill,k oom-kill-step propagate requeue resv-ports",
		Valued:   shared + " array,a batch export-file gid kill-on-invalid-dep uid wait-all-nodes wrap",
	}
	Srun = Grammar{
		Switches: "contiguous disable-status,X exact help,h hold,H label,l multi-prog overcommit,O oversubscribe,s preserve-env,E quiet,Q " +
			"quit-on-interrupt spread-job test-only unbuffered,u usage verbose,v version,V wait-for-children whole",
		Optional: "bcast compress exclusive immediate,I kill-on-bad-exit,K nice no-kill,k oom-kill-step overlap propagate pty resv-ports x11",
		Valued:   shared + " accel-bind cpu-bind cpu_bind epilog het-group jobid mpi msg-timeout prolog relative,r slurmd-debug task-epilog task-prolog threads,T wait,W",
	}
)

// aliases maps an older name to the one that stint uses.
var aliases = map[string]string{"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "cpu_bind": "cpu-bind"}

type takes int

const (
	nothing takes = iota
	attached
	required
)

type definition struct {
	name, letter string
	takes        takes
}

func (g Grammar) definitions() (all []definition) {
	for kind, list := range []string{nothing: g.Switches, attached: g.Optional, required: g.Valued} {
		for entry := range strings.FieldsSeq(list) {
			name, letter, _ := strings.Cut(entry, ",")
			all = append(all, definition{name, letter, takes(kind)})
		}
	}
	return all
}

// Names returns the long names of the options.
func (g Grammar) Names() (names []string) {
	for _, d := range g.definitions() {
		names = append(names, d.name)
	}
	return names
}

// Word is one argument of a command.
type Word struct {
	Text string
	// Line is where it stands in a script. It is 0 on a command line.
	Line int
}

// Words returns the arguments of a command line as words.
func Words(args []string) []Word {
	words := make([]Word, len(args))
	for i, arg := range args {
		words[i].Text = arg
	}
	return words
}

// LineError is a fault in one line of a script.
type LineError struct {
	Line    int
	Message string
}

func (e *LineError) Error() string { return e.Message }

// Errorf returns a [LineError] for the line of a word.
func (w Word) Errorf(format string, args ...any) error {
	return &LineError{Line: w.Line, Message: fmt.Sprintf(format, args...)}
}

// Parse reads options as getopt_long does, up to the first word that is none. It returns each in its long form.
func (g Grammar) Parse(words []Word) (options, rest []Word, err error) {
	p := parser{known: g.definitions(), rest: words}
	for len(p.rest) > 0 && err == nil {
		word := p.rest[0]
		if !strings.HasPrefix(word.Text, "-") || word.Text == "-" {
			break
		}
		p.rest = p.rest[1:]
		switch {
		case word.Text == "--":
			return p.options, p.rest, nil
		case strings.HasPrefix(word.Text, "--"):
			err = p.long(word)
		default:
			err = p.short(word)
		}
	}
	return p.options, p.rest, err
}

type parser struct {
	known         []definition
	options, rest []Word
}

func (p *parser) add(at Word, name, value string, hasValue bool) {
	if alias := aliases[name]; alias != "" {
		name = alias
	}
	at.Text = "--" + name
	if hasValue {
		at.Text += "=" + value
	}
	p.options = append(p.options, at)
}

// addWithNext takes the next word as the value.
func (p *parser) addWithNext(at Word, name string) error {
	// sbatch would take even an option of the next line, and so lose that one.
	if len(p.rest) == 0 || p.rest[0].Line != at.Line && strings.HasPrefix(p.rest[0].Text, "-") {
		return at.Errorf("%s needs a value", at.Text)
	}
	p.add(at, name, p.rest[0].Text, true)
	p.rest = p.rest[1:]
	return nil
}

func (p *parser) long(word Word) error {
	name, value, hasValue := strings.Cut(word.Text[len("--"):], "=")
	matches := slices.DeleteFunc(slices.Clone(p.known), func(d definition) bool { return !strings.HasPrefix(d.name, name) })
	if exact := slices.IndexFunc(matches, func(d definition) bool { return d.name == name }); exact >= 0 {
		matches = matches[exact : exact+1]
	}
	switch {
	case name == "" || strings.HasPrefix(name, "-"):
		return word.Errorf("%s is no option: write two hyphens and a name", word.Text)
	case len(matches) > 1:
		return word.Errorf("--%s is the start of --%s and of --%s: write the whole name", name, matches[0].name, matches[1].name)
	case len(matches) == 0:
		// In a script, a word after a plugin's option can only be its value.
		if !hasValue && word.Line > 0 && len(p.rest) > 0 && p.rest[0].Line == word.Line && !strings.HasPrefix(p.rest[0].Text, "-") {
			return p.addWithNext(word, name)
		}
		p.add(word, name, value, hasValue)
	case matches[0].takes == nothing && hasValue:
		return word.Errorf("--%s takes no value", matches[0].name)
	case matches[0].takes == required && !hasValue:
		return p.addWithNext(word, matches[0].name)
	default:
		p.add(word, matches[0].name, value, hasValue)
	}
	return nil
}

// short reads a word such as -N2, -p or -vO.
func (p *parser) short(word Word) error {
	for i, letter := range word.Text[1:] {
		found := slices.IndexFunc(p.known, func(d definition) bool { return d.letter == string(letter) })
		if found < 0 {
			return word.Errorf("%s: there is no option -%c", word.Text, letter)
		}
		d := p.known[found]
		value := word.Text[i+2:]
		switch {
		case d.takes == nothing:
			p.add(word, d.name, "", false)
		case d.takes == required && value == "":
			return p.addWithNext(word, d.name)
		default:
			p.add(word, d.name, value, value != "")
			return nil
		}
	}
	return nil
}
