package ui

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// ErrOutputClosed is the error of a write to a pipe whose reader has gone.
var ErrOutputClosed = errors.New("the output was closed")

// WatchPipe returns a writer that calls closed when a write finds the file's reader gone.
// Anything but a pipe or a socket is returned as it is, so that a terminal is still seen to be one.
func WatchPipe(file *os.File, closed func()) io.Writer {
	info, err := file.Stat()
	if err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
		return file
	}
	return watchedPipe{file: file, closed: closed}
}

type watchedPipe struct {
	file   *os.File
	closed func()
}

func (p watchedPipe) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	if errors.Is(err, syscall.EPIPE) {
		p.closed()
		return n, ErrOutputClosed
	}
	return n, err
}
