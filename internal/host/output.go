package host

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
)

const tailBytes = 4096

// output splits what a process prints into the markers that protocol.go describes, the login shell's noise,
// and the script's own output. Its writers never fail, so that an abandoned process can finish.
type output struct {
	// ready and prompts receive a value for each READY on stdout and each password prompt.
	ready   chan struct{}
	prompts chan struct{}
	// failed receives the error of the caller's writer.
	failed chan error

	mu sync.Mutex
	// stdout is nil once the caller has returned.
	stdout      io.Writer
	noise       tail
	stderr      tail
	stderrReady bool
	readySeen   int
	promptsSeen int
}

func newOutput(stdout io.Writer, readyCount int) *output {
	return &output{
		stdout:  stdout,
		ready:   make(chan struct{}, readyCount),
		prompts: make(chan struct{}, 2),
		failed:  make(chan error, 1),
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func (o *output) writeStdout(p []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.readySeen < cap(o.ready) {
		rest, found := o.noise.skipToReady(p)
		if !found {
			return
		}
		p = rest
		o.readySeen++
		o.ready <- struct{}{}
	}
	if o.stdout == nil || len(p) == 0 {
		return
	}
	if _, err := o.stdout.Write(p); err != nil {
		o.stdout = nil
		o.failed <- fmt.Errorf("writing the command's output: %w", err)
	}
}

func (o *output) writeStderr(p []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.stderrReady {
		p, o.stderrReady = o.stderr.skipToReady(p)
	}
	if o.stderrReady {
		o.stderr.add(p)
		return
	}
	prompts := min(bytes.Count(o.stderr, []byte(sudoPrompt)), cap(o.prompts))
	for ; o.promptsSeen < prompts; o.promptsSeen++ {
		o.prompts <- struct{}{}
	}
}

// detach ends the use of the caller's writer.
func (o *output) detach() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stdout = nil
}

// result reports how far the process got, and the last that it printed.
func (o *output) result() (shellStarted, scriptStarted bool, message string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	scriptStarted = o.readySeen == cap(o.ready)
	message = string(o.stderr)
	if !scriptStarted {
		message = strings.ReplaceAll(string(o.noise)+message, sudoPrompt, "")
	}
	return o.readySeen > 0, scriptStarted, strings.TrimSpace(strings.ToValidUTF8(message, ""))
}

// tail keeps the end of a stream.
type tail []byte

func (t *tail) add(p []byte) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-tailBytes):]
}

// skipToReady collects p until the READY line, then discards all of that and returns what follows.
func (t *tail) skipToReady(p []byte) (rest []byte, found bool) {
	_, rest, found = bytes.Cut(append(bytes.Clone(*t), p...), []byte(ready+"\n"))
	if found {
		*t = nil
	} else {
		t.add(p)
	}
	return rest, found
}
