//go:build unix

package transport

import "syscall"

// detached keeps a child away from the terminal, and from signals to our process group.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
