package model

import (
	"os"
	"syscall"
)

// detached keeps Ctrl-C from reaching the server before lab has ended its trial,
// and ends the server if lab is killed.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// changed is when a file last changed, by a clock that copying tools cannot set.
func changed(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctim.Nano() }
