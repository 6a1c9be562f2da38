// Package lategc holds the garbage collector back for a program's first second, by being imported.
// Most runs are over before their few megabytes are worth collecting.
package lategc

import (
	"runtime/debug"
	"time"
)

// This package imports so little that it starts before those of Kubernetes do.
func init() { //nolint:gochecknoinits // By the time of main, they have set off two collections.
	usual := debug.SetGCPercent(400)
	time.AfterFunc(time.Second, func() { debug.SetGCPercent(usual) })
}
