package hardware

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/base/logline"
)

// This file tells which node printed a fault, in a log that holds the output of several.

const (
	// maxSuspects keeps a guess from shutting a large job out of much of its cluster.
	maxSuspects = 4
	maxExits    = 4096
)

var origins = sync.OnceValue(func() (p struct{ exit, standIn, nccl, torchrun *regexp.Regexp }) {
	p.exit = regexp.MustCompile(`^srun: error: ([\w.-]+): (tasks? ([\d,-]+)): ` +
		`(Exited with exit code \d+|Terminated|Killed|Aborted|Segmentation fault|Bus error|Out Of Memory|Illegal instruction|Floating point exception)`)
	p.standIn = regexp.MustCompile(`^srun: error: (task \d+ (?:exited with code \d+|was killed by SIG[A-Z]+))`)
	p.nccl = regexp.MustCompile(`(?:^| )([\w.-]+):\d+:\d+ \[\d+\] .*NCCL WARN`)
	p.torchrun = regexp.MustCompile(`^ +(host|rank) +: ([\w.-]+)`)
	return p
})

// exit is srun's report of tasks that failed on one node.
type exit struct {
	node, what, tasks, how string
	// explained means that a peer's error came just before, so the tasks may have died of that.
	explained bool
}

func parseExit(text string) (exit, bool) {
	match := origins().exit.FindStringSubmatch(text)
	if match == nil {
		return exit{}, false
	}
	return exit{node: match[1], what: match[2], tasks: match[3], how: match[4]}, true
}

// describeExit returns what a line of srun, or of its stand-in, says of tasks that failed, or "".
func describeExit(text string) string {
	if e, ok := parseExit(text); ok {
		return e.what + " on " + e.node + ": " + e.how
	}
	if match := origins().standIn.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

// wasStopped reports whether something else ended the tasks.
func (e exit) wasStopped() bool { return e.how == "Terminated" || e.how == "Killed" }

// has reports whether a task is in the list, which reads like 0-3,6.
func (e exit) has(task int) bool {
	for span := range strings.SplitSeq(e.tasks, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, _ := strconv.Atoi(from) // the pattern allows only digits
		last, _ := strconv.Atoi(to)
		if first <= task && task <= last {
			return true
		}
	}
	return false
}

// origin gathers what a fault's line, and those after it, say about its node.
type origin struct {
	// task and rank are the line's labels, or -1.
	task, rank int
	// host is set once a line has named it. lastHost is the latest in torchrun's list of failures.
	host, lastHost string
	topRank        int
	// exits follow the fault. early came just before it, and counts if none follows.
	exits, early []exit
	// peerFailed means that a peer's error has followed the fault, and unclaimed that no exit has followed that yet.
	peerFailed, unclaimed bool
	// diedOfIt means that tasks failed with no work since the fault.
	diedOfIt bool
}

func originOf(line logline.Line) origin {
	return origin{task: line.Task, rank: line.Rank, topRank: line.Rank}
}

// again takes a line that gives the fault. NCCL begins its own with the host.
func (o *origin) again(line logline.Line) {
	if match := origins().nccl.FindStringSubmatch(line.Text); match != nil && o.host == "" && line.Task == o.task {
		o.host = match[1]
	}
}

// follow takes any other line. worked says that the job has made steps since the fault.
func (o *origin) follow(line logline.Line, worked bool) {
	o.topRank = max(o.topRank, line.Rank)
	if line.Kind == logline.Symptom || line.Kind == logline.Error {
		o.peerFailed = true
		o.unclaimed = true
	}
	if e, ok := parseExit(line.Text); ok && len(o.exits) < maxExits {
		e.explained = o.unclaimed
		o.unclaimed = false
		o.exits = append(o.exits, e)
		o.diedOfIt = o.diedOfIt || !worked
	}
	switch match := origins().torchrun.FindStringSubmatch(line.Text); {
	case match == nil:
	case match[1] == "host":
		o.lastHost = match[2]
	case match[2] == strconv.Itoa(o.rank) && o.host == "":
		o.host = o.lastHost
	}
}

// nodes returns the node or host that printed the fault, if the log shows that. Otherwise it returns guesses, the likeliest first.
func (o *origin) nodes() (known string, suspects []string) {
	if len(o.exits) == 0 && len(o.early) > 0 {
		overtaken := *o
		overtaken.exits = o.early
		return overtaken.nodes()
	}
	task := o.task
	// Ranks are srun's tasks only if each task is one process.
	if task < 0 && o.lastHost == "" && o.nodeOf(o.topRank) != "" && o.nodeOf(o.topRank+1) == "" {
		task = o.rank
	}
	if node := o.nodeOf(task); node != "" {
		return node, nil
	}
	var failed []string
	for _, e := range o.exits {
		if !e.wasStopped() && !slices.Contains(failed, e.node) {
			failed = append(failed, e.node)
		}
	}
	if o.host == "" && task < 0 && len(failed) == 1 && !o.peerFailed {
		return failed[0], nil
	}
	// The process with the fault is often slow to exit, so the first to go may well be a peer.
	for _, explained := range []bool{false, true} {
		for _, e := range o.exits {
			if e.explained == explained && !slices.Contains(suspects, e.node) && len(suspects) < maxSuspects {
				suspects = append(suspects, e.node)
			}
		}
	}
	return o.host, suspects
}

func (o *origin) nodeOf(task int) string {
	if i := slices.IndexFunc(o.exits, func(e exit) bool { return e.has(task) }); i >= 0 {
		return o.exits[i].node
	}
	return ""
}

// NodeNamed returns the one of the nodes that has a host's name, with or without its domain, or "".
func NodeNamed(host string, nodes []string) string {
	short, _, _ := strings.Cut(host, ".")
	for _, name := range []string{host, short} {
		if slices.Contains(nodes, name) {
			return name
		}
	}
	return ""
}
