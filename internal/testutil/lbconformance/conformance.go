// Package lbconformance is the test suite that every lb.Balancer passes.
package lbconformance

import (
	"context"
	"fmt"
	"maps"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Subject is a balancer under test. Whatever its pool holds at first must stay as it is.
type Subject struct {
	Balancer lb.Balancer
	// Spare are two backends that are not in the pool, and that the suite may add.
	Spare [2]cluster.Backend
	// FixedMonitor says that the balancer rejects every monitor.
	FixedMonitor bool
	// Restart, if set, makes the balancer forget whatever it has not stored.
	Restart func(t *testing.T)
}

// Run calls factory once and runs the suite on its result. Each part removes what it added.
func Run(t *testing.T, factory func(t *testing.T) Subject) {
	subject := factory(t)
	for _, part := range []struct {
		name string
		run  func(*session)
	}{
		{"life cycle", (*session).lifeCycle},
		{"identity is address and port", (*session).identity},
		{"hostile input", (*session).hostileInput},
		{"ended context", (*session).endedContext},
		{"monitor", (*session).monitor},
	} {
		passed := t.Run(part.name, func(t *testing.T) {
			s := &session{Subject: subject, t: t}
			s.want = entries(s.read())
			part.run(s)
		})
		if !passed {
			return
		}
	}
}

type entry struct {
	name             string
	enabled, partial bool
}

// session keeps a model of the pool, and compares the whole pool with it after every call.
type session struct {
	Subject
	t    *testing.T
	want map[string]entry
}

func (s *session) lifeCycle() {
	for _, state := range []lb.State{lb.Absent, lb.Down, lb.Up, lb.Down, lb.Closed, lb.Up, lb.Absent} {
		s.set(s.Spare[0], state)
		s.set(s.Spare[0], state)
		if s.Restart != nil {
			s.Restart(s.t)
			s.compare(fmt.Sprintf("a restart with the backend %s", state))
		}
	}
}

func (s *session) identity() {
	first, renamed, sameName := s.Spare[0], s.Spare[0], s.Spare[1]
	renamed.Name, sameName.Name = "renamed", first.Name
	s.set(first, lb.Up)
	s.set(renamed, lb.Down)
	s.set(sameName, lb.Absent)

	if err := s.Balancer.Set(s.t.Context(), sameName, lb.Up); err != nil {
		s.t.Fatalf("adding a backend with a name in use: %v", err)
	}
	// A balancer whose names are unique chooses another.
	s.want[endpoint(sameName)] = entry{name: entries(s.read())[endpoint(sameName)].name, enabled: true}
	s.compare("adding a backend with a name in use")
	s.set(sameName, lb.Absent)
	s.set(renamed, lb.Absent)
}

func (s *session) hostileInput() {
	for _, name := range []string{"a b; disable server x/y", "a\nserver x 127.0.0.1:1", `$(false)'"\#{}`, "../a/b"} {
		backend := s.Spare[0]
		backend.Name = name
		if s.Balancer.Set(s.t.Context(), backend, lb.Down) == nil {
			s.want[endpoint(backend)] = entry{name: name}
		}
		s.compare(fmt.Sprintf("the name %q", name))
		s.set(s.Spare[0], lb.Absent)
	}
	for _, backend := range []cluster.Backend{
		{Name: "a", Address: "127.0.0.1 backup", Port: 6443},
		{Name: "a", Address: "::1%x;y", Port: 6443},
		{Name: "a", Port: 6443},
		{Name: "a", Address: "127.0.0.1"},
		{Name: "a", Address: "127.0.0.1", Port: 65536},
	} {
		if s.Balancer.Set(s.t.Context(), backend, lb.Down) == nil {
			s.t.Errorf("%+v was accepted", backend)
		}
	}
	if s.Balancer.Set(s.t.Context(), s.Spare[0], "sideways") == nil {
		s.t.Error("an unknown state was accepted")
	}
	s.compare("invalid changes")
}

func (s *session) endedContext() {
	ctx, cancel := context.WithCancel(s.t.Context())
	cancel()
	if s.Balancer.Set(ctx, s.Spare[0], lb.Up) == nil {
		s.t.Error("Set succeeded under a context that had ended")
	}
	s.compare("a cancelled change")
}

func (s *session) monitor() {
	https := cluster.Monitor{
		Type: "HTTPS", Delay: 2 * time.Second, Timeout: time.Second, MaxRetries: 1, MaxRetriesDown: 2,
		URLPath: "/readyz", ExpectedCodes: "200-299",
	}
	tcp := cluster.Monitor{
		Type:           "TCP",
		Delay:          4 * time.Second,
		Timeout:        3 * time.Second,
		MaxRetries:     2,
		MaxRetriesDown: 4,
	}
	retuned := https
	retuned.Delay = 3 * time.Second
	retuned.URLPath = "/readyz?exclude=etcd&verbose"
	retuned.ExpectedCodes = "200,204"
	if s.FixedMonitor {
		s.refuse(https)
		return
	}
	s.set(s.Spare[0], lb.Down)
	for _, monitor := range []cluster.Monitor{tcp, https, https, retuned} {
		if err := s.Balancer.SetMonitor(s.t.Context(), monitor); err != nil {
			s.t.Fatalf("SetMonitor(%+v): %v", monitor, err)
		}
		got := s.compare("a new monitor").Monitor
		if got == nil || *got != monitor {
			s.t.Fatalf("the monitor is %+v, want %+v", got, monitor)
		}
	}
	for _, invalidate := range []func(*cluster.Monitor){
		func(m *cluster.Monitor) { m.Timeout = m.Delay },
		func(m *cluster.Monitor) { m.ExpectedCodes = "299-200" },
		func(m *cluster.Monitor) { m.MaxRetries = 11 },
		func(m *cluster.Monitor) { m.URLPath = "/a\n  server x 127.0.0.1:1" },
		func(m *cluster.Monitor) { m.Type = "TCP" },
	} {
		bad := https
		invalidate(&bad)
		s.refuse(bad)
	}
	s.set(s.Spare[0], lb.Absent)
}

func (s *session) refuse(monitor cluster.Monitor) {
	s.t.Helper()
	before := fmt.Sprint(s.read().Monitor)
	if s.Balancer.SetMonitor(s.t.Context(), monitor) == nil {
		s.t.Fatalf("%+v was accepted", monitor)
	}
	after := fmt.Sprint(s.compare("a refused monitor").Monitor)
	if after != before {
		s.t.Fatalf("a refused monitor changed %s to %s", before, after)
	}
}

func (s *session) set(backend cluster.Backend, state lb.State) {
	s.t.Helper()
	if err := s.Balancer.Set(s.t.Context(), backend, state); err != nil {
		s.t.Fatalf("Set(%s, %s): %v", backend.Name, state, err)
	}
	name := backend.Name
	old, known := s.want[endpoint(backend)]
	if known {
		name = old.name
	}
	s.want[endpoint(backend)] = entry{name: name, enabled: state == lb.Up}
	if state == lb.Absent {
		delete(s.want, endpoint(backend))
	}
	s.compare(fmt.Sprintf("Set(%s, %s)", backend.Name, state))
}

func (s *session) compare(after string) *cluster.Balancer {
	s.t.Helper()
	pool := s.read()
	if !maps.Equal(entries(pool), s.want) || len(pool.Backends) != len(s.want) {
		s.t.Fatalf("after %s the pool is %+v, want %+v", after, pool.Backends, s.want)
	}
	return pool
}

func (s *session) read() *cluster.Balancer {
	s.t.Helper()
	pool, err := s.Balancer.Read(s.t.Context())
	if err != nil {
		s.t.Fatalf("Read: %v", err)
	}
	if !pool.Answer.OK() || pool.Kind == "" {
		s.t.Fatalf("Read gave kind %q and answer %+v", pool.Kind, pool.Answer)
	}
	return pool
}

func entries(pool *cluster.Balancer) map[string]entry {
	found := map[string]entry{}
	for _, backend := range pool.Backends {
		found[endpoint(backend)] = entry{backend.Name, backend.Enabled, backend.Partial}
	}
	return found
}

func endpoint(backend cluster.Backend) string {
	return net.JoinHostPort(backend.Address, strconv.Itoa(backend.Port))
}
