package watch

import (
	"bytes"
	"slices"
	"strconv"
)

const (
	maxName   = 64
	maxNumber = 32
)

// pair is a number with a name, which points into the line that it was found on.
type pair struct {
	name  []byte
	value float64
}

// appendAssignments finds name=0.31 and name = 0.31, and also name: 0.31 where the name is a metric's.
func appendAssignments(pairs []pair, line []byte) []pair {
	for i, c := range line {
		if c != '=' && c != ':' {
			continue
		}
		before := bytes.TrimSuffix(line[:i], []byte(" "))
		start := nameStart(before)
		// What follows ? or & is part of a URL.
		if start > 0 && (before[start-1] == '?' || before[start-1] == '&') || c == ':' && !isMetric(before[start:]) {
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
	metricWords = []string{
		"loss", "acc", "accuracy", "top1", "top5", "precision", "recall", "f1", "auc", "iou", "miou", "dice", "mse", "rmse", "mae",
		"ppl", "perplexity", "bleu", "wer", "cer", "psnr", "reward", "entropy", "kl", "lr", "learning", "norm",
	}
)

// isMetric reports whether a name has a word that training reports use. Elsewhere a colon or a quoted number is mostly noise.
func isMetric(name []byte) bool {
	for start, i := 0, 0; i <= len(name); i++ {
		if i == len(name) || !isLetter(name[i]) && !isDigit(name[i]) {
			if isOneOf(name[start:i], metricWords) {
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
			if depth--; depth == 0 {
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
	for _, c := range name {
		if !inName(c) && c != ' ' {
			return pairs
		}
	}
	if value, ok := leadingNumber(text, stepRank(name) > 0); ok {
		return append(pairs, pair{name, value})
	}
	return pairs
}

// leadingNumber reads a number that stands alone, so not 3 from 3rd, 3:15 or 3.1.4.
// A counter may be followed by its total, as in 3/10, or by a colon.
func leadingNumber(text []byte, counter bool) (float64, bool) {
	text = bytes.TrimLeft(text, " ")
	ends := " \t\b,;|%)]}"
	if counter {
		ends += "/:"
	}
	text = text[:min(len(text), maxNumber+1)]
	if end := bytes.IndexAny(text, ends); end >= 0 {
		text = text[:end]
	}
	if len(text) == 0 || len(text) > maxNumber {
		return 0, false
	}
	// This spares most words the cost of an error, and lets nan and inf through.
	if first := text[0] | 0x20; isLetter(text[0]) && first != 'n' && first != 'i' {
		return 0, false
	}
	value, err := strconv.ParseFloat(string(bytes.TrimSuffix(text, []byte("."))), 64)
	return value, err == nil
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
			best, step = rank, p.value
		}
	}
	for start, i := 0, 0; i < len(line); i++ {
		if inName(line[i]) {
			continue
		}
		if rank := stepRank(line[start:i]); rank > best {
			if value, ok := leadingNumber(bytes.TrimLeft(line[i:], ": ["), true); ok && isFinite(value) {
				best, step = rank, value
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
