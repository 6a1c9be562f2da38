//go:build !linux

package lab

import (
	"errors"
	"os"
	"os/exec"
)

// Unavailable keeps callers from reaching these.

func tryLock(*os.File) (bool, error)       { return false, errors.ErrUnsupported }
func mountOverlay(_, _, _, _ string) error { return errors.ErrUnsupported }
func unmount(string) error                 { return errors.ErrUnsupported }
func inNetwork(string, func() error) error { return errors.ErrUnsupported }
func detach(*exec.Cmd)                     {}
func killGroup(int) error                  { return errors.ErrUnsupported }
