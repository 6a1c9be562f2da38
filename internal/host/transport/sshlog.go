package transport

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// sshLog collects the stderr of ssh and of its proxy during a login.
// ssh exits with 255 whatever went wrong, so its messages are all there is to classify a failure by.
type sshLog struct {
	mu sync.Mutex
	// show, if set, receives the messages as they come.
	show     func(string)
	partial  string
	messages string
	// hostKey is the type and fingerprint of the key that the host offered. It is empty if ssh did not get that far.
	hostKey string
	done    bool
}

// routineLine matches debug output, and what ssh adds to every failure of a proxy.
var routineLine = regexp.MustCompile(`^(debug\d: |Authenticated to |Connection closed by UNKNOWN|stdio forwarding|` +
	`kex_exchange_identification: Connection closed|$)`)

func (l *sshLog) Write(p []byte) (int, error) {
	const maxBytes = 16 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.done {
		return len(p), nil
	}
	lines := strings.Split(l.partial+string(p), "\n")
	last := lines[len(lines)-1]
	l.partial = last[:min(len(last), maxBytes)]
	for _, line := range lines[:len(lines)-1] {
		line = strings.TrimSpace(line)
		if offer, ok := strings.CutPrefix(line, "debug1: Server host "); ok {
			_, l.hostKey, _ = strings.Cut(offer, ": ")
		}
		if routineLine.MatchString(line) {
			continue
		}
		if l.show != nil {
			l.show(lastLines(line))
		}
		l.messages += line + "\n"
		l.messages = l.messages[max(0, len(l.messages)-maxBytes):]
	}
	return len(p), nil
}

// loggedIn stops collecting. ssh goes on if it cannot record a new key, which would accept any key the next time.
func (l *sshLog) loggedIn(r *route) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.done = true
	if strings.Contains(l.messages, "Failed to add the host to the list of known hosts") {
		return fmt.Errorf("%w: the key of %s cannot be recorded in %s", ErrHostKey, r, r.knownHosts[0])
	}
	return nil
}

var offendingKey = regexp.MustCompile(`Offending \S+ key in (.*):(\d+)`)

// failure classifies a login that ssh abandoned.
func (l *sshLog) failure(r *route) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	says := func(phrase string) bool { return strings.Contains(l.messages, phrase) }
	detail := cmp.Or(lastLines(l.messages+l.partial), "the connection was closed")
	atProxy := len(r.hops) > 0 && l.hostKey == ""
	subject := r.String()
	if atProxy {
		subject = strings.Join(r.hops, " or ")
	}
	offer := subject + " offers a key"
	if l.hostKey != "" {
		offer = subject + " offers the key " + l.hostKey
	}

	switch {
	case says("REVOKED HOST KEY"):
		return fmt.Errorf("%w: %s, which is revoked", ErrHostKey, offer)
	case offendingKey.MatchString(l.messages):
		match := offendingKey.FindStringSubmatch(l.messages)
		return changedKeyError(offer, match[1], match[2])
	case says("Host key verification failed"):
		return unknownKeyError(offer, r)
	case says("Permission denied ("), says("Too many authentication failures"):
		return fmt.Errorf("%w: %s: %s", ErrAuth, subject, detail)
	case atProxy && says("administratively prohibited"):
		return fmt.Errorf("%s: %w to %s: %s", subject, ErrForwardingDenied, r.address(), forwardingHint)
	case atProxy && !says("open failed: connect failed") && !says("timed out during banner exchange"):
		// The host itself was never dialed, so this must not count against it.
		err := fmt.Errorf("%w: %s cannot be reached: %s", ErrUnreachable, subject, detail)
		if r.setting("proxycommand") != "" {
			err = fmt.Errorf("%w: %s failed: %s", ErrUnreachable, subject, detail)
		}
		return &probe.RouteError{Err: err}
	case !atProxy && says("Connection closed by"):
		return fmt.Errorf("%w: %s: %s: %w", ErrUnreachable, r, detail, io.EOF)
	}
	return fmt.Errorf("%w: %s: %s", ErrUnreachable, r, detail)
}

// lastLines makes one line of the end of a program's output. A server's banner may be part of it,
// so control characters are dropped.
func lastLines(output string) string {
	const count = 3
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return -1
		}
		return c
	}, strings.Join(lines[max(0, len(lines)-count):], "; "))
}
