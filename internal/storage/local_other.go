//go:build !linux

package storage

// isLocal is false where events alone are not known to cover every change.
func isLocal(string) bool { return false }
