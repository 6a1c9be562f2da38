package handover

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// model is a workload, its controller and its application. Each first pod holds two shards.
type model struct {
	random   *rand.Rand
	clock    time.Time
	removal  Removal
	replicas int
	pods     []*modelPod
	made     int
	// known are the pods that the application has registered.
	known map[types.UID]bool
	// budget is true while the handover's own is there.
	budget bool

	// unschedulable keeps new pods pending, jammed keeps data from leaving the first pod, and blocked is a budget that allows nothing.
	unschedulable, jammed, blocked bool
	// loses is the odds that a call fails, before or after its effect.
	loses int
	// destroyed counts the shards that went with a pod that we, or our count, removed.
	destroyed int
}

type modelPod struct {
	pod
	ordinal, shards int
	cheap           bool
}

func newModel(seed uint64, removal Removal) *model {
	m := &model{random: rand.New(rand.NewPCG(seed, 0)), clock: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), removal: removal, known: map[types.UID]bool{}}
	for m.replicas = 1 + m.random.IntN(3); len(m.pods) < m.replicas; {
		p := m.create()
		p.unready, p.node, p.shards, m.known[p.UID] = "", fmt.Sprint("node", m.made), 2, true
	}
	m.random.Shuffle(len(m.pods), func(i, j int) { m.pods[i], m.pods[j] = m.pods[j], m.pods[i] })
	return m
}

func (m *model) create() *modelPod {
	m.made++
	p := &modelPod{pod: pod{Party: Party{Name: fmt.Sprint("pod-", m.made), UID: types.UID(fmt.Sprint("uid-", m.made))}, unready: "Pending"}}
	if m.removal == RemovesLast {
		for slices.ContainsFunc(m.pods, func(other *modelPod) bool { return other.ordinal == p.ordinal }) {
			p.ordinal++
		}
		p.Name = fmt.Sprint("set-", p.ordinal)
	}
	m.pods = append(m.pods, p)
	return p
}

func (m *model) find(party Party) *modelPod {
	if i := slices.IndexFunc(m.pods, func(p *modelPod) bool { return p.UID == party.UID }); i >= 0 {
		return m.pods[i]
	}
	return &modelPod{}
}

func (m *model) remove(p *modelPod) { m.destroyed, p.shards, p.leaving = m.destroyed+p.shards, 0, true }

// reconcile lets time pass. The controller answers a count at once, and the kubelet takes its time.
func (m *model) reconcile() {
	m.clock = m.clock.Add(5 * time.Second)
	m.pods = slices.DeleteFunc(m.pods, func(p *modelPod) bool { return p.leaving && m.random.IntN(2) == 0 })
	for _, p := range m.pods {
		if p.unready != "" && !m.unschedulable && m.random.IntN(2) == 0 {
			p.unready, p.node = "", "elsewhere"
		}
	}
	live := slices.DeleteFunc(slices.Clone(m.pods), func(p *modelPod) bool { return p.leaving })
	if m.removal == RemovesLast {
		for _, p := range live {
			if p.ordinal >= m.replicas {
				m.remove(p)
			}
		}
		if len(slices.DeleteFunc(slices.Clone(m.pods), func(p *modelPod) bool { return p.ordinal >= m.replicas })) < m.replicas {
			m.create()
		}
		return
	}
	if len(live) < m.replicas {
		m.create()
	} else if len(live) > m.replicas && m.removal == removesCheapest {
		m.random.Shuffle(len(live), func(i, j int) { live[i], live[j] = live[j], live[i] })
		rank := func(p *modelPod) int { return slices.Index([]bool{p.unready != "", p.cheap, true}, true) }
		m.remove(slices.MinFunc(live, func(a, b *modelPod) int { return rank(a) - rank(b) }))
	}
}

func (m *model) view() *view {
	v := &view{replicas: m.replicas, removal: m.removal}
	for _, p := range m.pods {
		v.pods = append(v.pods, p.pod)
	}
	return v
}

var errLost = errors.New("the request or its reply was lost")

func (m *model) call(effect func() error) error {
	if m.loses > 0 && m.random.IntN(m.loses) == 0 {
		return errLost
	}
	if err := effect(); err != nil || m.loses == 0 || m.random.IntN(m.loses) > 0 {
		return err
	}
	return errLost
}

func (m *model) rival(context.Context) (string, error) { return "", nil }

func (m *model) scale(_ context.Context, from, to int) error {
	return m.call(func() error {
		if m.replicas != from {
			return errors.New("the count has changed")
		}
		m.replicas = to
		return nil
	})
}

func (m *model) hold(context.Context, ...Party) error {
	return m.call(func() error { m.budget = true; return nil })
}

func (m *model) tidy(context.Context) error {
	return m.call(func() error { m.budget = false; return nil })
}

func (m *model) annotate(_ context.Context, party Party, key, _ string) error {
	return m.call(func() error { m.find(party).cheap = m.find(party).cheap || key == deletionCost; return nil })
}

func (m *model) evict(_ context.Context, party Party) (string, error) {
	if m.blocked && party.UID == "uid-1" {
		return "a budget allows nothing", nil
	}
	return "", m.call(func() error { m.remove(m.find(party)); return nil })
}

func (m *model) identify(_ context.Context, c cast) (string, error) {
	return "id-" + string(c.from.UID), m.call(func() error { return nil })
}

func (m *model) take(_ context.Context, phase Phase, c cast) error {
	return m.call(func() error {
		from, to := m.find(c.from), m.find(c.to)
		switch phase {
		case Transfer: // A shard at a time, and the jam lets one through.
			if m.known[c.to.UID] = true; from.shards > 0 && (!m.jammed || c.from.UID != "uid-1" || from.shards > 1) {
				from.shards, to.shards = from.shards-1, to.shards+1
			}
			fallthrough
		case Transferred:
			if from.shards > 0 {
				return fmt.Errorf("%d shards are left", from.shards)
			}
		case Unregister:
			delete(m.known, c.from.UID)
		}
		return nil
	})
}
