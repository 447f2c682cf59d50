package watch

import (
	"bytes"
	"strconv"
)

// The longest numbers that are read. A diverging loss printed with %f can have 300 digits, but a whole number that long is an ID.
const maxNumber, maxDecimal = 32, 330

// leadingNumber reads a number that stands alone, so not 3 from 3rd, 3:15, 3.1.4 or 3,4.
// A counter may be followed by its total, as in 3/10, or by a colon.
func leadingNumber(text []byte, counter bool) (float64, bool) {
	text = unwrapped(bytes.TrimLeft(text, " "))
	ends := " \t\b,;|%)]}"
	if counter {
		ends += "/:"
	}
	text = text[:min(len(text), maxDecimal+2)]
	end := 0
	commas := 0
	for {
		length := bytes.IndexAny(text[end:], ends)
		if length < 0 {
			end = len(text)
			break
		}
		end += length
		if text[end] != ',' || end+1 == len(text) || !isDigit(text[end+1]) {
			break
		}
		end++
		commas++
	}
	text = text[:end]
	isDecimal := len(text) <= maxDecimal && bytes.IndexByte(text, '.') >= 0
	if len(text) == 0 || len(text) > maxNumber && !isDecimal {
		return 0, false
	}
	// Checking the first letter avoids allocating a parse error for most words, and lets nan and inf through.
	if first := text[0] | 0x20; isLetter(text[0]) && first != 'n' && first != 'i' {
		return 0, false
	}
	if commas > 0 {
		if !groupsThousands(text) {
			return 0, false
		}
		text = bytes.ReplaceAll(text, []byte(","), nil)
	}
	value, err := strconv.ParseFloat(string(bytes.TrimSuffix(text, []byte("."))), 64)
	return value, err == nil
}

// groupsThousands tells 1,234.5 from a list such as 64,64 and from a decimal comma, as in 0,693.
func groupsThousands(number []byte) bool {
	whole, fraction, _ := bytes.Cut(bytes.TrimLeft(number, "+-"), []byte("."))
	const group = len(",000")
	for i, c := range whole {
		if (c == ',') != ((len(whole)-i)%group == 0) {
			return false
		}
	}
	return len(whole) > group && whole[0] != '0' && whole[0] != ',' && bytes.IndexByte(fraction, ',') < 0
}

// wrappers are how PyTorch, NumPy, JAX and TensorFlow print a number of their own.
var wrappers = []string{"tensor", "metatensor", "array", "devicearray", "tf.tensor", "np.float16", "np.float32", "np.float64", "np.int32", "np.int64"}

// unwrapped returns the number in tensor(0.69, grad_fn=...) and its like, nothing
// for a tensor of several numbers, and any other text as it is.
func unwrapped(text []byte) []byte {
	if rest, ok := bytes.CutPrefix(text, []byte("<tf.Tensor: shape=(), ")); ok {
		rest, _, _ = bytes.Cut(rest, []byte(">"))
		_, number, _ := bytes.Cut(rest, []byte("numpy="))
		return number
	}
	if len(text) == 0 || !isLetter(text[0]) {
		return text
	}
	open := bytes.IndexByte(text[:min(len(text), maxNumber)], '(')
	if open < 0 || !isOneOf(text[:open], wrappers) {
		return text
	}
	inside := text[open+1:]
	if !bytes.HasPrefix(inside, []byte("[")) {
		return inside
	}
	elements, _, _ := bytes.Cut(inside[1:], []byte("]"))
	if bytes.ContainsAny(elements, ", ") {
		return nil
	}
	return elements
}
