package host

import (
	"bytes"
	"io"
	"strings"
	"sync"
)

const tailBytes = 4096

// output sorts what a process prints into the signals of the exchange that
// shell.go describes, noise, and the script's own output. Its writers never
// fail, so that an abandoned process can drain.
type output struct {
	readies chan struct{}
	prompts chan struct{}
	failed  chan error

	mu          sync.Mutex
	stdout      io.Writer // Nil once the caller has gone.
	readiesLeft int
	noise       tail
	stderr      tail
	stderrReady bool
	promptsSeen int
}

func newOutput(stdout io.Writer, readies int) *output {
	return &output{
		stdout: stdout, readiesLeft: readies,
		readies: make(chan struct{}, readies), prompts: make(chan struct{}, 2), failed: make(chan error, 1),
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
	for o.readiesLeft > 0 {
		var found bool
		if p, found = o.noise.skipToReady(p); !found {
			return
		}
		o.readiesLeft--
		o.readies <- struct{}{}
	}
	if o.stdout == nil || len(p) == 0 {
		return
	}
	if _, err := o.stdout.Write(p); err != nil {
		o.stdout = nil
		o.failed <- err
	}
}

func (o *output) writeStderr(p []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.stderrReady {
		if p, o.stderrReady = o.stderr.skipToReady(p); !o.stderrReady {
			for seen := min(bytes.Count(o.stderr, []byte(sudoPrompt)), cap(o.prompts)); o.promptsSeen < seen; o.promptsSeen++ {
				o.prompts <- struct{}{}
			}
			return
		}
	}
	o.stderr.add(p)
}

// detach ends the use of the caller's writer.
func (o *output) detach() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stdout = nil
}

// ending returns how many turns never came, and the last words of the process.
func (o *output) ending() (readiesLeft int, message string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	message = string(o.stderr)
	if o.readiesLeft > 0 {
		message = strings.ReplaceAll(string(o.noise)+message, sudoPrompt, "")
	}
	return o.readiesLeft, strings.TrimSpace(strings.ToValidUTF8(message, ""))
}

// tail keeps the end of a stream.
type tail []byte

func (t *tail) add(p []byte) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-tailBytes):]
}

// skipToReady collects p until the READY line, then forgets all of that and
// returns what follows.
func (t *tail) skipToReady(p []byte) (rest []byte, found bool) {
	if _, rest, found = bytes.Cut(append(bytes.Clone(*t), p...), []byte(ready+"\n")); found {
		*t = nil
	} else {
		t.add(p)
	}
	return rest, found
}
