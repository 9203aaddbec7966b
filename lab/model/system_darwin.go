package model

import (
	"os"
	"syscall"
)

// detached keeps Ctrl-C from reaching the server before lab stops it.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// changed is when a file last changed, by a clock that copying tools cannot set.
func changed(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctimespec.Nano() }
