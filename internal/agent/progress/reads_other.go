//go:build !linux

package progress

// WatchReads cannot see reads on this system, so it never says that there were none.
func WatchReads([]File) (unread func() bool) { return func() bool { return false } }
