//go:build !linux

package standin

import "syscall"

func isolated() *syscall.SysProcAttr { panic("the stand-in runs jobs only on Linux") }
