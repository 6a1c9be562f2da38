package lb_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func TestCompare(t *testing.T) {
	prune, joinEnabled := lb.Policy{Prune: true}, lb.Policy{JoinEnabled: true}
	for name, test := range map[string]struct {
		lines, want string
		policy      lb.Policy
	}{
		"in sync":               {lines: "stacked 3; balancer"},
		"a ready node is added": {lines: "stacked 2; balancer; join cp3", want: "cp3 up"},
		"an open port is not readiness": {
			lines: "stacked 2; balancer; join cp3; unready cp3 etcd",
			want:  "cp3 down",
		},
		"unless that is asked for": {
			lines:  "stacked 2; balancer; join cp3; unready cp3 etcd",
			policy: joinEnabled,
			want:   "cp3 up",
		},
		"an empty pool's first member": {
			lines: "stacked 1; balancer; backend cp1 absent; unready cp1 etcd",
			want:  "cp1 up",
		},
		"a ready one is the better first": {
			lines: "stacked 2; balancer; backend cp1 absent; backend cp2 absent; unready cp1 etcd",
			want:  "cp1 down, cp2 up",
		},
		"a promoted one is the monitor's":  {lines: "stacked 3; balancer; unready cp3 etcd"},
		"hosts that disagree":              {lines: "stacked 3; balancer; backend cp2 partial", want: "cp2 up"},
		"a drain lasts":                    {lines: "stacked 3; balancer; drained cp2; backend cp2 down"},
		"a drain that a reload forgot":     {lines: "stacked 3; balancer; drained cp2", want: "cp2 down"},
		"the last serving one stays":       {lines: "stacked 2; balancer; drained cp1; backend cp2 failing"},
		"a Machine that is being deleted":  {lines: "capi 3; balancer; deleting cp1", want: "cp1 down"},
		"a Machine that was enabled early": {lines: "capi 3; balancer; no-node cp3", want: "cp3 down"},
		"a stray is kept":                  {lines: "stacked 1; balancer; backend 10.0.0.111 up"},
		"a stray with a node's prefix": {
			lines:  "stacked 1; balancer; backend 10.0.0.111 up",
			policy: prune,
			want:   "10.0.0.111 absent",
		},
		"nothing is stray with no Node list": {lines: "stacked 3; balancer; api refused", policy: prune},
		"an unread pool":                     {lines: "stacked 3; balancer-unread", policy: prune},
	} {
		var changes []string
		for _, e := range lb.Compare(scenario.Build(strings.Split(test.lines, "; ")...).Snapshot(), test.policy) {
			if e.Want != "" {
				changes = append(changes, cmp.Or(e.Node, e.Backend.Address)+" "+string(e.Want))
			}
		}
		got := strings.Join(changes, ", ")
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestAMemberIsDisabledBeforeItsMachineShowsAnAddress(t *testing.T) {
	s := scenario.Build("capi 3", "balancer", "no-node cp3").Snapshot()
	s.Balancer.Kind = "octavia"
	node := &s.Nodes[2]
	node.Machine.Infrastructure = s.Balancer.Backends[2].Name
	node.Addresses = nil
	node.Name = "not-yet-named"
	lb.FillAddresses(s)
	entries := lb.Compare(s, lb.Policy{Prune: true})
	if len(entries) != 3 || entries[2].Node != node.Name || entries[2].Want != lb.Down {
		t.Errorf("got %+v", entries)
	}
}

func TestASyncIsSafeAndSettles(t *testing.T) {
	random, prune := rand.New(rand.NewPCG(1, 2)), lb.Policy{Prune: true}
	states := []string{"up", "down", "failing", "partial", "absent"}
	for range 2000 {
		c := scenario.External(1+random.IntN(4), 1).Apply("inventory", "balancer")
		lines := []string{"backend 10.0.0.99 " + states[random.IntN(len(states))]}
		for _, h := range c.Hosts[:len(c.Hosts)-1] {
			fault := []string{"mend %s", "mend %s", "drained %s", "stop %s apiserver"}[random.IntN(4)]
			state := states[random.IntN(len(states))]
			lines = append(lines, fmt.Sprintf(fault, h.Name), "backend "+h.Name+" "+state)
		}
		before, empty := lb.Compare(c.Apply(lines...).Snapshot(), prune), len(c.Pool.Backends) == 0
		for _, e := range before {
			if e.Want == lb.Up && (e.Drained || !e.Ready && !empty) {
				t.Fatalf("%q: %+v is enabled", lines, e)
			}
			if e.Want != "" {
				c.Apply("backend " + e.Backend.Name + " " + string(e.Want))
			}
		}
		after := lb.Compare(c.Snapshot(), prune)
		if slices.ContainsFunc(before, lb.Entry.Serving) && !slices.ContainsFunc(after, lb.Entry.Serving) {
			t.Fatalf("%q: nothing serves any more", lines)
		}
		if slices.ContainsFunc(after, func(e lb.Entry) bool { return e.Want != "" }) {
			t.Fatalf("%q: a second sync changes more: %+v", lines, after)
		}
	}
}
