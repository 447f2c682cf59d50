package storage

import (
	"syscall"
)

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctimespec.Nano() }

// isLocal is false where events alone are not known to cover every change.
func isLocal(string) bool { return false }
