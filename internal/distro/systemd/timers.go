// Package systemd holds the shell functions that inspect systemd units on a host.
package systemd

import _ "embed" // For the script.

//go:embed timers.sh
var timerFunctions string

// WithTimerFunctions returns a script that can call timer_files and cluster_timers, which timers.sh describes.
func WithTimerFunctions(script string) string { return timerFunctions + script }
