package transport

import "syscall"

// detached keeps Ctrl-C from reaching a child.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
