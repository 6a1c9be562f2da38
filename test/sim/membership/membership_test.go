package membership_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/test/embedded"
	"github.com/kubectlcp/kubectl-cp/test/sim/membership"
)

// timeout is far beyond what any change needs, so that a slow machine fails nothing.
const timeout = 2 * time.Minute

// Each line is put to the model and, through the product's own client, to real etcd. Members go by
// number, and every call goes through the first. The model says what the answer must be.
func TestTheModelAgreesWithEtcd(t *testing.T) {
	var all sync.WaitGroup // They mostly wait, so t.Parallel's limit would only slow them.
	for _, test := range []struct {
		name   string
		size   int
		script string
	}{
		{
			"one grows to two and shrinks again", 1,
			"remove 1; add 2; promote 2; add 2; add 3; lead 2; start 2; promote 2; promote 2; add 2; " +
				"remove 2; remove 2; promote 2",
		},
		{"the dead go before the new", 3, "add 1; stop 3; add 1; add 4; remove 2; remove 3; add 4; remove 4"},
		{"a dead learner can be promoted, and the quorum lost", 1, "add 2; start 2; stop 2; promote 2"},
	} {
		all.Go(func() {
			t.Run(test.name, func(t *testing.T) {
				p := newPair(t, test.size)
				for line := range strings.SplitSeq(test.script, "; ") {
					p.play(line)
				}
			})
		})
	}
	all.Wait()
}

// pair is the model beside the real thing.
type pair struct {
	*testing.T
	model  membership.Cluster
	now    time.Time
	real   *embedded.Cluster
	client etcd.Client
	// ids are real etcd's, by peer URL. They outlive the members.
	ids map[string]cluster.ID
}

func (p *pair) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func newPair(t *testing.T, size int) *pair {
	p := &pair{T: t, ids: map[string]cluster.ID{}}
	var err error
	p.real, err = embedded.Start(t.Context(), t.TempDir(), size)
	p.must(err)
	t.Cleanup(p.real.Stop)
	for _, m := range p.real.Members {
		p.model.Found(m.PeerURL())
	}
	address := strings.TrimPrefix(p.real.Members[0].URL(), "http://")
	p.client, err = etcd.Connect(func(ctx context.Context) (net.Conn,
		error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}, "etcd", nil)
	p.must(err)
	t.Cleanup(p.client.Close)
	p.agree("at first")
	// A learner needs nine tenths of the log, which in a very short log would hang on its last entry.
	for range 100 {
		p.expect("lengthen the log", nil, func() error { return p.client.Disarm(t.Context()) })
	}
	return p
}

func (p *pair) play(line string) {
	var (
		verb   string
		number int
	)
	_, err := fmt.Sscan(line, &verb, &number)
	p.must(err)
	if number > len(p.real.Members) {
		_, err = p.real.Spare()
		p.must(err)
	}
	m := p.real.Members[number-1]
	peer, id := m.PeerURL(), cluster.ID(0)
	listed := p.model.At(peer)
	if listed != nil {
		id = listed.ID
	}
	p.now = p.now.Add(membership.Settling)
	switch verb {
	case "start":
		p.must(m.Join(p.Context(), p.real.Members[:number-1]...))
		p.model.SetUp(p.model.At(peer), true, p.now)
	case "stop":
		m.Stop()
		p.model.SetUp(p.model.At(peer), false, p.now)
	case "add":
		_, want := p.model.AddLearner(peer, p.now)
		p.expect(line, want, func() error { return p.client.AddLearner(p.Context(), []string{peer}) })
	case "promote":
		p.expect(line, p.model.Promote(id), func() error { return p.client.Promote(p.Context(), p.ids[peer]) })
	case "remove":
		p.expect(line, p.model.Remove(id, p.now), func() error { return p.client.Remove(p.Context(), p.ids[peer]) })
	case "lead":
		p.expect(line, p.model.MoveLeader(id), func() error { return p.client.MoveLeader(p.Context(), p.ids[peer]) })
	}
	p.agree(line)
}

// expect repeats a call while etcd rejects it for another reason, as it does until it has
// noticed the last change. A call that succeeds cannot be taken back, and so must have been expected to.
func (p *pair) expect(line string, want error, call func() error) {
	p.eventually(line, func() error {
		got := call()
		switch {
		case got == nil && want != nil:
			p.Fatalf("%s: etcd accepted it, and the model says %v", line, want)
		case got != nil && (want == nil || !strings.Contains(got.Error(), want.Error())):
			return fmt.Errorf("etcd says %w, and the model %s", got, fmt.Sprint(want))
		}
		return nil
	})
}

// agree compares the lists, and whether there is a quorum.
func (p *pair) agree(line string) {
	var want []string
	for _, m := range p.model.Members {
		want = append(want, fmt.Sprint(m.Peer, m.Learner, m.Started))
	}
	slices.Sort(want)
	p.eventually(line, func() error {
		ctx, cancel := context.WithTimeout(p.Context(), 3*time.Second)
		defer cancel()
		seen := etcd.Probe(ctx, p.client)
		var got []string
		for _, m := range seen.Members {
			p.ids[m.PeerURLs[0]] = m.ID
			got = append(got, fmt.Sprint(m.PeerURLs[0], m.Learner, m.Started()))
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("etcd lists %q, and the model %q", got, want)
		}
		if seen.Quorum.OK() != (p.model.Leader != nil) {
			return errors.New("they differ on whether there is a quorum")
		}
		return nil
	})
}

func (p *pair) eventually(line string, check func() error) {
	began := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(began) > timeout {
			p.Fatalf("%s: %v", line, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
