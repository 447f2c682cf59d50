package watch

import (
	"bytes"
	"slices"
	"strings"
)

const maxName = 64

// pair is a number with a name, which points into the line that it was found on.
type pair struct {
	name  []byte
	value float64
}

// appendAssignments finds name=0.31 and name = 0.31, and also name: 0.31 where the name is a metric's.
func appendAssignments(pairs []pair, line []byte) []pair {
	codeEnd := 0
	for i, c := range line {
		// A library's C++ code logs its settings and error numbers, as in "[W socket.cpp:200] no host name. err=-3".
		if c == ']' && endsInCppPosition(line[:i]) {
			codeEnd = len(line)
		}
		if (c == '(' || c == '`') && i >= codeEnd {
			codeEnd = endOfCode(line, i)
		}
		if c != '=' && c != ':' {
			continue
		}
		before := bytes.TrimSuffix(line[:i], []byte(" "))
		start := nameStart(before)
		inURL := start > 0 && strings.IndexByte("?&", before[start-1]) >= 0
		isProse := c == ':' && !isMetric(before[start:])
		if inURL || isProse {
			continue
		}
		// Code holds settings, as in Trainer(max_epochs=3), but a printed object may hold results.
		if i < codeEnd && !isResult(before[start:]) {
			continue
		}
		// "Train loss" and "Val loss" are two curves.
		if start > 0 && before[start-1] == ' ' && isMetric(before[start:]) {
			if wider := nameStart(before[:start-1]); isOneOf(before[wider:start-1], phases) {
				start = wider
			}
		}
		pairs = appendPair(pairs, before[start:], line[i+1:])
	}
	return pairs
}

// endOfCode returns the end of the call's arguments or the `quoted code` that opens at start, or start if it is neither.
func endOfCode(line []byte, start int) int {
	if line[start] == '`' {
		if length := bytes.IndexByte(line[start+1:], '`'); length >= 0 {
			return start + length + 2
		}
		return start
	}
	// A bracket after a space or a number is prose, as in "step 3 (loss=0.2)".
	if callee := nameStart(line[:start]); callee == start || !isLetter(line[callee]) {
		return start
	}
	depth := 0
	for i := start; i < len(line); i++ {
		switch line[i] {
		case '(':
			depth++
		case ')':
			depth--
			if depth == 0 {
				return i + 1
			}
		}
	}
	return len(line)
}

// endsInCppPosition reports whether text ends with a C++ file and a line number, as the prefix of glog and of PyTorch's log does.
func endsInCppPosition(text []byte) bool {
	file := bytes.TrimRight(text, "0123456789")
	return bytes.HasSuffix(file, []byte(".cpp:")) || bytes.HasSuffix(file, []byte(".cc:"))
}

// beforeWarning cuts a line at a Python warning or exception, whose numbers are not metrics. The text
// before it may be an unfinished progress bar.
func beforeWarning(line []byte) []byte {
	// Slurm's own messages name steps and tasks.
	if bytes.HasPrefix(line, []byte("srun: ")) || bytes.HasPrefix(line, []byte("slurmstepd")) {
		return nil
	}
	for _, mark := range []string{"Warning: ", "Error: "} {
		before, after, found := bytes.Cut(line, []byte(mark))
		isClassName := found && len(before) > 0 && isLetter(before[len(before)-1])
		if isClassName && len(after) > 0 && !isDigit(after[0]) {
			line = before
		}
	}
	return line
}

// nameStart returns where the name that text ends with starts.
func nameStart(text []byte) int {
	start := len(text)
	for start > 0 && inName(text[start-1]) {
		start--
	}
	return start
}

var (
	phases      = []string{"train", "training", "val", "valid", "validation", "eval", "test"}
	resultWords = []string{
		"loss", "acc", "accuracy", "top1", "top5", "recall", "f1", "auc", "iou", "miou", "dice", "mse", "rmse", "mae",
		"ppl", "perplexity", "bleu", "wer", "cer", "psnr", "reward", "entropy", "kl",
	}
	// settingWords name what is reported while training, but also passed to a library.
	settingWords = []string{"precision", "lr", "learning", "norm"}
)

// isResult reports whether a name ends in a word for something measured, as val_loss does and loss_scale does not.
func isResult(name []byte) bool {
	return isOneOf(name[bytes.LastIndexAny(name, "_/.-")+1:], resultWords)
}

// isMetric reports whether a name has a word that training reports use. Elsewhere a colon or a quoted number is mostly noise.
func isMetric(name []byte) bool {
	for start, i := 0, 0; i <= len(name); i++ {
		inWord := i < len(name) && (isLetter(name[i]) || isDigit(name[i]))
		if !inWord {
			if isOneOf(name[start:i], resultWords) || isOneOf(name[start:i], settingWords) {
				return true
			}
			start = i + 1
		}
	}
	return false
}

func isOneOf(word []byte, words []string) bool { return indexIn(word, words) >= 0 }

func indexIn(word []byte, words []string) int {
	return slices.IndexFunc(words, func(other string) bool { return len(word) == len(other) && bytes.EqualFold(word, []byte(other)) })
}

// appendFields finds the numbers at the top level of a JSON object or a printed Python dict.
func appendFields(pairs []pair, object []byte) []pair {
	for i, depth := 0, 0; i < len(object); i++ {
		switch c := object[i]; c {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth == 0 {
				return pairs
			}
		case '"', '\'':
			start := i + 1
			for i++; i < len(object) && object[i] != c; i++ {
				if object[i] == '\\' {
					i++
				}
			}
			if i >= len(object) {
				return pairs
			}
			if value, ok := bytes.CutPrefix(bytes.TrimLeft(object[i+1:], " "), []byte(":")); ok && depth == 1 {
				name := object[start:i]
				if quoted, ok := bytes.CutPrefix(bytes.TrimLeft(value, " "), []byte{c}); ok && (isMetric(name) || stepRank(name) > 0) {
					value, _, _ = bytes.Cut(quoted, []byte{c})
				}
				pairs = appendPair(pairs, name, value)
			}
		}
	}
	return pairs
}

// appendPair adds name if it is one, and text starts with a number.
func appendPair(pairs []pair, name, text []byte) []pair {
	if len(name) == 0 || len(name) > maxName || !isLetter(name[0]) {
		return pairs
	}
	if slices.ContainsFunc(name, func(c byte) bool { return !inName(c) && c != ' ' }) {
		return pairs
	}
	if value, ok := leadingNumber(text, stepRank(name) > 0); ok {
		return append(pairs, pair{name, value})
	}
	return pairs
}

// stepNames count a job's progress, the finest last.
var stepNames = []string{"epoch", "iter", "iteration", "step", "global_step"}

// stepRank is 0 for a name that does not count progress.
func stepRank(name []byte) int { return indexIn(name, stepNames) + 1 }

// stepOf returns the step among pairs, or else one that the line spells as "step 12" or "Epoch: 3/10".
func stepOf(pairs []pair, line []byte) (step float64, found bool) {
	best := 0
	for _, p := range pairs {
		if rank := stepRank(p.name); rank > best && isFinite(p.value) {
			best = rank
			step = p.value
		}
	}
	for start, i := 0, 0; i < len(line); i++ {
		if inName(line[i]) {
			continue
		}
		if rank := stepRank(line[start:i]); rank > best {
			if value, ok := leadingNumber(bytes.TrimLeft(line[i:], ": ["), true); ok && isFinite(value) {
				best = rank
				step = value
			}
		}
		start = i + 1
	}
	return step, best > 0
}

func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func inName(c byte) bool {
	return isLetter(c) || isDigit(c) || c == '_' || c == '/' || c == '.' || c == '-' || c == '@'
}
