//go:build !linux

package gang

import "syscall"

func limitUnanswered(_, _ string, _ syscall.RawConn) error { return nil }
