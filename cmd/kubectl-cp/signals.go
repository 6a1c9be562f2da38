package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// repeatWindow is the time in which a second signal is taken for a copy of the first.
// timeout(1), for one, signals its child and then the child's whole group.
const repeatWindow = 250 * time.Millisecond

// stopOnSignals turns signals into a request to stop at the next safe point, and roll back. Only a second SIGINT
// or SIGTERM kills the process. A second SIGHUP does not, since a terminal that closes often causes two.
func stopOnSignals(stop context.CancelCauseFunc) {
	// A write to a closed pipe then fails, and does not kill. The signal itself is no reason to stop,
	// since a closed socket raises it too. Ignoring it would be inherited by the programs that we run.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	hangups, interrupts := make(chan os.Signal, 1), make(chan os.Signal, 1)
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup, the run is meant to outlive its terminal.
		signal.Notify(hangups, syscall.SIGHUP)
	}
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	go func() { stop(signalError{<-hangups}) }()
	go func() {
		stop(signalError{<-interrupts})
		time.Sleep(repeatWindow)
		signal.Stop(interrupts)
	}()
}

// signalError is the cause of a stop that a signal asked for.
type signalError struct{ signal os.Signal }

func (e signalError) Error() string { return fmt.Sprintf("%s signal received", e.signal) }

func (signalError) Is(target error) bool { return target == context.Canceled }
