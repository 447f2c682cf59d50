// Package ignore drops the errors that a caller expects.
package ignore

import (
	"errors"
	"io/fs"
)

// Errors returns err, or nil if it is one of the kinds.
func Errors(err error, kinds ...error) error {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return nil
		}
	}
	return err
}

// Missing returns err, or nil if it says that a file does not exist.
func Missing(err error) error { return Errors(err, fs.ErrNotExist) }
