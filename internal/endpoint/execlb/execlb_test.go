//go:build unix

package execlb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const emptyPool = `{"apiVersion":"kubectl-cp/v1","backends":[]}`

// program returns a balancer that runs script. The script may leave a note in "$0.note".
func program(t *testing.T, script string) *Balancer {
	t.Helper()
	path := filepath.Join(t.TempDir(), "my balancer")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script+"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	b, err := New(path)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func (b *Balancer) note() string {
	text, _ := os.ReadFile(b.program + ".note") // No file is no note.
	return strings.TrimSpace(string(text))
}

func TestRead(t *testing.T) {
	b := program(t, `printf %s '{"apiVersion":"kubectl-cp/v1","name":"a\u001bb",
		"monitor":{"type":"TCP","delaySeconds":2},
		"backends":[{"name":"cp1","address":"192.0.2.1","port":6443,"enabled":true,"health":"ok","connections":3}]}'`)
	want := &cluster.Balancer{
		Kind:    "exec",
		Name:    "a b",
		Answer:  cluster.ProbeResult{State: cluster.OK},
		Monitor: &cluster.Monitor{Type: "TCP", Delay: 2 * time.Second},
		Backends: []cluster.Backend{
			{
				Name:        "cp1",
				Address:     "192.0.2.1",
				Port:        6443,
				Enabled:     true,
				Health:      cluster.OK,
				Connections: new(3),
			},
		},
	}
	got, err := b.Read(t.Context())
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestRequests(t *testing.T) {
	set := func(name string, state lb.State) func(*Balancer) error {
		return func(b *Balancer) error {
			return b.Set(t.Context(), cluster.Backend{Name: name, Address: "192.0.2.1", Port: 6443}, state)
		}
	}
	setMonitor := func(delay time.Duration) func(*Balancer) error {
		return func(b *Balancer) error {
			m := cluster.Monitor{Type: "TCP", Delay: delay, Timeout: time.Second, MaxRetries: 3, MaxRetriesDown: 4}
			return b.SetMonitor(t.Context(), m)
		}
	}
	for name, c := range map[string]struct {
		call func(*Balancer) error
		// sent is empty for a call that must be refused before the program runs.
		sent string
	}{
		"set": {set("cp1", lb.Down), `{"apiVersion":"kubectl-cp/v1","action":"set",` +
			`"backend":{"name":"cp1","address":"192.0.2.1","port":6443},"state":"down"}`},
		"setMonitor": {setMonitor(2 * time.Second), `{"apiVersion":"kubectl-cp/v1","action":"setMonitor",` +
			`"monitor":{"type":"TCP","delaySeconds":2,"timeoutSeconds":1,"maxRetries":3,"maxRetriesDown":4}}`},
		"an unknown state":       {call: set("cp1", "sideways")},
		"a name of two lines":    {call: set("cp1\ncp2", lb.Up)},
		"a fraction of a second": {call: setMonitor(1500 * time.Millisecond)},
	} {
		b := program(t, `cat >"$0.note"; echo '`+emptyPool+`'`)
		err := c.call(b)
		if b.note() != c.sent || (err == nil) != (c.sent != "") {
			t.Errorf("%s: sent %q with %v, want %q", name, b.note(), err, c.sent)
		}
	}
}

func padded(size int) string {
	return fmt.Sprintf(`printf %%s '%s'; head -c %d /dev/zero | tr '\0' ' '`, emptyPool, size-len(emptyPool))
}

func TestFailures(t *testing.T) {
	for name, c := range map[string]struct{ script, want string }{
		"a reason":               {`printf 'no\033such pool\n' >&2; exit 3`, "(read): exit status 3: no such pool"},
		"no reason":              {`exit 1`, "it gave no reason"},
		"the end of a long log":  {`seq 100000 >&2; echo the cause >&2; exit 1`, "100000 the cause"},
		"a reply, but a failure": {`echo '` + emptyPool + `'; exit 1`, "exit status 1"},
		"no reply":               {`exit 0`, "printed no reply"},
		"one byte too many":      {padded(replyLimit + 1), "longer than 1048576 bytes"},
		"no end":                 {`exec yes`, "longer than 1048576 bytes"},
	} {
		_, err := program(t, c.script).Read(t.Context())
		if err == nil || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 2*messageLimit {
			t.Errorf("%s: got %.300v, want a short error with %q", name, err, c.want)
		}
	}
}

func TestLongestReply(t *testing.T) {
	if _, err := program(t, padded(replyLimit)).Read(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestProgramMustBeExecutable(t *testing.T) {
	for _, path := range []string{"", t.TempDir(), "./execlb.go", "./absent"} {
		if _, err := New(path); err == nil {
			t.Errorf("%q was accepted", path)
		}
	}
}

func TestStoppingAProgram(t *testing.T) {
	for name, c := range map[string]struct{ script, note string }{
		"it may clean up, but its late reply is ignored": {
			`trap 'echo cleaned >"$0.note"; echo "$reply"; exit 0' TERM
				echo ready >"$0.note"; while :; do sleep 0.1; done`,
			"cleaned",
		},
		"it is killed if it ignores SIGTERM": {
			`trap '' TERM; echo ready >"$0.note"; exec sleep 60`,
			"ready",
		},
	} {
		b := program(t, "reply='"+emptyPool+"'\n"+c.script)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		go func() {
			for b.note() == "" && ctx.Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			cancel()
		}()
		began := time.Now()
		_, err := b.Read(ctx)
		if !errors.Is(err, context.Canceled) || b.note() != c.note || time.Since(began) > 30*time.Second {
			t.Errorf("%s: got %v and the note %q after %s", name, err, b.note(), time.Since(began))
		}
	}
}

func TestDeadline(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := program(t, "exec sleep 60").Read(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestDaemonMayKeepTheOutputOpen(t *testing.T) {
	// The daemon ends when the test's directory is removed.
	b := program(t, `while [ -e "$0" ]; do sleep 0.1; done & echo '`+emptyPool+`'`)
	if _, err := b.Read(t.Context()); err != nil {
		t.Error(err)
	}
}
