package storage

import (
	"fmt"
	"net/url"
	"unicode/utf8"
)

// Exact is text that need not be UTF-8, as file names and arguments need not. JSON
// would alter such bytes, so they are written as %XX, and so is % itself.
type Exact string

// MarshalText implements [encoding.TextMarshaler].
func (e Exact) MarshalText() ([]byte, error) {
	text := make([]byte, 0, len(e))
	for rest := string(e); rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		invalid := r == utf8.RuneError && size == 1
		if r == '%' || invalid {
			text = fmt.Appendf(text, "%%%02X", rest[0])
		} else {
			text = append(text, rest[:size]...)
		}
		rest = rest[size:]
	}
	return text, nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (e *Exact) UnmarshalText(text []byte) error {
	plain, err := url.PathUnescape(string(text))
	*e = Exact(plain)
	return err
}
