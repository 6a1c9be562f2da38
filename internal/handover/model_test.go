package handover

import (
	"cmp"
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

	// unschedulable keeps new pods Pending, jammed keeps data from leaving the first pod,
	// and blocked is a budget that allows nothing.
	unschedulable, jammed, blocked bool
	// One call in loses fails, before or after its effect.
	loses int
	// destroyed counts the shards that went with a pod that we, or our scale-down, removed.
	destroyed int

	// cache is the states of the pods that the ReplicaSet controller has yet to get past, and it acts on the first.
	cache [][]modelPod
	// lag is how many states the controller's cache is behind at most.
	lag int
	// expects is true until the controller's cache shows its last change. It makes no other until then.
	expects func(cached []modelPod) bool
	// overQuota makes the creation of pods fail.
	overQuota bool
	// afterScale, if set, runs between a change of the replica count and the controller's answer.
	afterScale func()
}

type modelPod struct {
	podView
	ordinal, shards int
	// age is higher for a pod that was made earlier.
	age   int
	cheap bool
}

func newModel(seed uint64, removal Removal) *model {
	m := &model{
		random:  rand.New(rand.NewPCG(seed, 0)),
		clock:   time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		removal: removal,
		known:   map[types.UID]bool{},
	}
	m.replicas = 1 + m.random.IntN(3)
	for range m.replicas {
		p := m.create()
		p.notReady = ""
		p.node = fmt.Sprint("node", m.made)
		p.shards = 2
		m.known[p.UID] = true
	}
	m.random.Shuffle(len(m.pods), func(i, j int) { m.pods[i], m.pods[j] = m.pods[j], m.pods[i] })
	return m
}

func (m *model) create() *modelPod {
	m.made++
	ref := PodRef{Name: fmt.Sprint("pod-", m.made), UID: types.UID(fmt.Sprint("uid-", m.made))}
	p := &modelPod{podView: podView{PodRef: ref, notReady: "Pending"}, age: -m.made}
	if m.removal == RemovesLast {
		for slices.ContainsFunc(m.pods, func(other *modelPod) bool { return other.ordinal == p.ordinal }) {
			p.ordinal++
		}
		p.Name = fmt.Sprint("set-", p.ordinal)
	}
	m.pods = append(m.pods, p)
	return p
}

func (m *model) find(ref PodRef) *modelPod {
	i := slices.IndexFunc(m.pods, func(p *modelPod) bool { return p.UID == ref.UID })
	if i >= 0 {
		return m.pods[i]
	}
	return &modelPod{}
}

func (m *model) destroy(p *modelPod) {
	m.destroyed += p.shards
	p.vanish()
}

// vanish is a loss that the handover did not cause.
func (p *modelPod) vanish() {
	p.shards = 0
	p.terminating = true
}

// reconcile lets time pass. The controller reacts to scaling at once, and the kubelet takes its time.
func (m *model) reconcile() {
	m.control()
	m.clock = m.clock.Add(5 * time.Second)
	m.runKubelet()
}

func (m *model) runKubelet() {
	m.pods = slices.DeleteFunc(m.pods, func(p *modelPod) bool { return p.terminating && m.random.IntN(2) == 0 })
	for _, p := range m.pods {
		if p.notReady != "" && !m.unschedulable && m.random.IntN(2) == 0 {
			p.notReady = ""
			p.node = cmp.Or(p.node, "elsewhere")
		}
	}
}

func (m *model) control() {
	var live []modelPod
	for _, p := range m.pods {
		if !p.terminating {
			live = append(live, *p)
		}
	}
	switch m.removal {
	case removesCheapest:
		m.controlReplicaSet(live)
	case RemovesLast:
		wanted := 0
		for _, p := range m.pods {
			if p.ordinal < m.replicas {
				wanted++
			} else {
				m.destroy(p)
			}
		}
		if wanted < m.replicas && !m.overQuota {
			m.create()
		}
	default:
		if len(live) < m.replicas && !m.overQuota {
			m.create()
		}
	}
}

// controlReplicaSet follows the real controller: it works from a cache, waits until that shows its last
// change, and deletes the pod that is Pending, else unready, else cheapest, else newest.
func (m *model) controlReplicaSet(live []modelPod) {
	m.cache = append(m.cache, live)
	behind := m.random.IntN(m.lag + 1)
	m.cache = m.cache[max(len(m.cache)-1-behind, 0):]
	cached := m.cache[0]
	if len(m.cache) > 1 && m.expects != nil && m.expects(cached) {
		return
	}
	m.expects = nil
	has := func(cached []modelPod, uid types.UID) bool {
		return slices.ContainsFunc(cached, func(p modelPod) bool { return p.UID == uid })
	}
	switch {
	case len(cached) < m.replicas && !m.overQuota:
		made := m.create()
		m.expects = func(cached []modelPod) bool { return !has(cached, made.UID) }
	case len(cached) > m.replicas:
		rank := func(p modelPod) int {
			switch {
			case p.notReady == "Pending":
				return 0
			case p.notReady != "":
				return 1
			case p.cheap:
				return 2
			}
			return 3
		}
		victim := slices.MinFunc(cached, func(a, b modelPod) int { return cmp.Or(rank(a)-rank(b), a.age-b.age) })
		m.destroy(m.find(victim.PodRef))
		m.expects = func(cached []modelPod) bool { return has(cached, victim.UID) }
	}
}

func (m *model) view() *workloadView {
	v := &workloadView{replicas: m.replicas, removal: m.removal}
	for _, p := range m.pods {
		v.pods = append(v.pods, p.podView)
	}
	return v
}

var errLost = errors.New("the request or its reply was lost")

func (m *model) call(effect func() error) error {
	if m.loses > 0 && m.random.IntN(m.loses) == 0 {
		return errLost
	}
	err := effect()
	if err != nil || m.loses == 0 || m.random.IntN(m.loses) > 0 {
		return err
	}
	return errLost
}

func (m *model) competingScaler(context.Context) (string, error) { return "", nil }

func (m *model) scale(_ context.Context, from, to int) error {
	return m.call(func() error {
		if m.replicas != from {
			return errors.New("the replica count has changed")
		}
		m.replicas = to
		if m.afterScale != nil {
			m.afterScale()
		}
		return nil
	})
}

func (m *model) protect(context.Context, ...PodRef) error {
	return m.call(func() error { m.budget = true; return nil })
}

func (m *model) cleanUp(context.Context) error {
	return m.call(func() error { m.budget = false; return nil })
}

func (m *model) annotate(context.Context, PodRef, string, string) error {
	return m.call(func() error { return nil })
}

func (m *model) markCheapest(_ context.Context, ref PodRef) (bool, error) {
	p := m.find(ref)
	return p.notReady == "Pending", m.call(func() error { p.cheap = true; return nil })
}

func (m *model) remove(_ context.Context, ref PodRef) (string, error) {
	return "", m.call(func() error { m.destroy(m.find(ref)); return nil })
}

func (m *model) replicaSetStatus(context.Context) (replicaSetStatus, error) {
	status := replicaSetStatus{desired: m.replicas, current: len(m.pods), cannotCreate: m.overQuota}
	if len(m.cache) > 0 {
		status.current = len(m.cache[0])
	}
	return status, m.call(func() error { return nil })
}

// refresh gives the controller time to act, and now and then the kubelet too.
func (m *model) refresh(context.Context) (*workloadView, error) {
	m.control()
	if m.random.IntN(4) == 0 {
		m.runKubelet()
	}
	return m.view(), m.call(func() error { return nil })
}

func (m *model) evict(_ context.Context, ref PodRef) (string, error) {
	if m.blocked && ref.UID == "uid-1" {
		return "a budget allows nothing", nil
	}
	return "", m.call(func() error { m.destroy(m.find(ref)); return nil })
}

func (m *model) identify(_ context.Context, pods participants) (string, error) {
	return "id-" + string(pods.from.UID), m.call(func() error { return nil })
}

func (m *model) run(_ context.Context, phase Phase, pods participants) error {
	return m.call(func() error {
		from, to := m.find(pods.from), m.find(pods.to)
		switch phase {
		case Transfer: // A shard at a time, and the jam lets one through.
			m.known[pods.to.UID] = true
			if from.shards > 0 && (!m.jammed || pods.from.UID != "uid-1" || from.shards > 1) {
				from.shards--
				to.shards++
			}
			fallthrough
		case Transferred:
			if from.shards > 0 {
				return fmt.Errorf("%d shards are left", from.shards)
			}
		case Unregister:
			delete(m.known, pods.from.UID)
		}
		return nil
	})
}
