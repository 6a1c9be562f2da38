package rollout_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

const day = 24 * time.Hour

// now is a Saturday.
func now() time.Time { return time.Date(2030, time.June, 1, 12, 0, 0, 0, time.UTC) }

// group makes healthy machines of these ages in days, named by the group's name and their place.
func group(kind, name string, ages ...int) cluster.Group {
	g := cluster.Group{
		Kind:     kind,
		Name:     name,
		UID:      name,
		Replicas: len(ages),
		Rollout:  &cluster.Rollout{Field: cluster.Field{Path: "spec.rollout.after"}},
	}
	for i, age := range ages {
		name, created := fmt.Sprint(name, i+1), now().Add(-time.Duration(age)*day)
		g.Machines = append(g.Machines, cluster.Machine{
			Name:               name,
			UID:                name,
			Node:               name,
			Created:            created,
			Available:          true,
			CertificatesExpire: created.Add(365 * day),
		})
	}
	return g
}

type setup struct {
	*rollout.Policy
	*rollout.ClusterMachines
	plane, workers *cluster.Group
}

func (s setup) down(node string) {
	s.Blockers = append(s.Blockers, health.Finding{
		Check:    health.CheckNodeDown,
		Severity: health.SeverityError,
		Subject:  node,
		Message:  "it is off",
	})
}

func (s setup) hosts() { s.plane.Kind, s.Groups = cluster.KindHosts, s.Groups[:1] }

// inGit leaves only the workers, and gives their count to Flux.
func (s setup) inGit() {
	s.Groups = s.Groups[1:]
	s.workers.Scaler, s.workers.Field.GitOps = "Flux", "Flux"
	s.workers.Rollout.NewestSet = now().Add(-60 * day)
}

func (s setup) onlyWorker(kind string) {
	*s.workers = group(kind, "w", 50)
	s.inGit()
	s.workers.Scaler, s.workers.Field.GitOps, s.AllowDeleteFirst = "the autoscaler", "", true
}

// refuse makes cp1 a host that is due for both a swap and a renewal.
func (s setup) refuse(actions ...rollout.Action) {
	s.hosts()
	s.Spares, s.CertsWithin, s.Refused = 1, 330*day, map[rollout.Attempt]string{}
	for _, action := range actions {
		s.Refused[rollout.Attempt{Action: action, Machine: "cp1"}] = string(action) + " fails"
	}
}

// brief lists the machines that are not kept: "cp1:rollout-after#1", "w1:defer" or "w2:overdue".
func brief(verdicts []rollout.Verdict) (text, reasons string) {
	var words []string
	for _, v := range verdicts {
		reasons += v.Reason + "\n"
		switch {
		case v.Action == rollout.Replace:
			words = append(words, fmt.Sprintf("%s:%s#%d", v.Machine, v.Method, v.Batch))
		case v.Overdue:
			words = append(words, v.Machine+":overdue")
		case v.InvalidPolicy:
			words = append(words, v.Machine+":invalid")
		case v.Action != rollout.Keep:
			words = append(words, v.Machine+":"+string(v.Action))
		}
	}
	return strings.Join(words, " "), reasons
}

// Each case begins with a control plane aged 40, 20 and 10 days, workers aged 50, 35 and 5, and a maximum of 30.
func TestDecide(t *testing.T) {
	const plane, workers = "cp1:rollout-after#1", "w1:surge#2 w2:surge#3"
	for _, test := range []struct {
		name         string
		change       func(setup)
		want, reason string
	}{
		{"the control plane goes first, then the oldest", func(setup) {}, plane + " " + workers, "maximum age 30d"},
		{"the limit", func(s setup) { s.MaxReplacements = 2 }, plane + " w1:surge#2 w2:defer", "--max-replacements 2"},
		{"two in flight", func(s setup) { s.MaxInFlight = 2 }, plane + " w1:surge#2 w2:surge#2", ""},
		{
			"the limit cuts a batch", func(s setup) { s.MaxInFlight, s.MaxReplacements = 2, 2 },
			plane + " w1:surge#2 w2:defer", "",
		},
		{
			"an unhealthy worker uses the budget up", func(s setup) { s.workers.Machines[2].Available = false },
			plane + " w1:overdue w2:overdue", "1 of the group's 3",
		},
		{
			"so does a missing one", func(s setup) { s.workers.Replicas, s.MaxInFlight = 4, 2 }, plane + " " + workers,
			"",
		},
		{
			"an unhealthy worker that is due goes first", func(s setup) { s.workers.Machines[1].Available = false },
			plane + " w1:surge#3 w2:surge#2", "",
		},
		{"outside the window nothing is overdue", func(s setup) {
			window, _ := rollout.ParseWindow("Sun 02:00-06:00")
			s.Windows, s.workers.Obstacle = rollout.Windows{window}, cluster.Obstacle{Message: "paused"}
		}, "cp1:defer w1:defer w2:defer", "opens at 2030-06-02T02:00:00Z"},
		{
			"lead time makes due, not overdue", func(s setup) { s.LeadTime = 11 * day; s.down("cp3") },
			"cp1:overdue cp2:skip w1:overdue w2:overdue", "cp3: it is off",
		},
		{
			"an annotation beats the flag",
			func(s setup) { s.workers.Machines[0].MaxAge, s.workers.Machines[0].MaxAgeFrom = "60d", "Machine w1" },
			plane + " w2:surge#2", "",
		},
		{
			"a bad annotation stops only its own",
			func(s setup) { s.workers.Machines[0].MaxAge, s.workers.Machines[0].MaxAgeFrom = "soon", "Machine w1" },
			plane + " w1:invalid w2:surge#2", "on Machine w1",
		},
		{
			"so does a short one",
			func(s setup) { s.workers.Machines[2].MaxAge, s.workers.Machines[2].MaxAgeFrom = "90m", "Machine w3" },
			plane + " " + workers + " w3:invalid", "for ever",
		},
		{
			"one made during the run stays", func(s setup) { s.Started = now().Add(-36 * day) }, plane + " w1:surge#2",
			"created during this run",
		},
		{"an older Machine that opted out holds the younger", func(s setup) {
			s.MaxAge = 15 * day
			s.Groups = s.Groups[:1]
			s.plane.Machines[0].MaxAge = "Never"
			s.plane.Machines[0].MaxAgeFrom = "Machine cp1"
		}, "cp2:overdue", "would also take Machine cp1"},
		{
			"twins go together", func(s setup) { *s.plane = group(cluster.KindControlPlane, "cp", 40, 40, 10) },
			plane + " cp2:rollout-after#1 " + workers, "",
		},
		{
			"twins that no run could take",
			func(s setup) { *s.plane, s.MaxReplacements = group(cluster.KindControlPlane, "cp", 40, 40, 10), 1 },
			"cp1:overdue cp2:overdue w1:surge#1 w2:defer", "replaced together",
		},
		{
			"a time to come", func(s setup) { s.plane.Rollout.After, s.Groups = now().Add(day), s.Groups[:1] },
			"cp1:overdue", "never moved back",
		},
		{
			"maxSurge 0", func(s setup) { s.plane.Rollout.DeletesFirst, s.Groups = true, s.Groups[:1] }, "cp1:overdue",
			"maxSurge",
		},
		{"another's mark", func(s setup) {
			s.plane.Machines[2].MarkedForDeletion, s.workers.Machines[2].MarkedForDeletion = true, true
		}, "cp1:overdue w1:overdue w2:overdue", "delete-machine"},
		{
			"the autoscaler's go one by one", func(s setup) { s.workers.Scaler, s.MaxInFlight = "the autoscaler", 3 },
			plane + " w1:delete-first#2 w2:delete-first#3", "the autoscaler owns",
		},
		{"a count in Git is not undercut", func(s setup) { s.inGit() },
			"w1:overdue w2:overdue", "clusterctl alpha rollout restart machinedeployment/w"},
		{"unless that is allowed", func(s setup) { s.inGit(); s.AllowDeleteFirst = true },
			"w1:delete-first#1 w2:delete-first#2", ""},
		{"or the Machine serves nobody", func(s setup) { s.inGit(); s.workers.Machines[0].Available = false },
			"w1:delete-first#1 w2:overdue", ""},
		{"a group that has all expired rolls by itself", func(s setup) { s.inGit(); s.MaxAge = day },
			"w1:rollout-after#1 w2:rollout-after#1 w3:rollout-after#1", "the whole group rolls"},
		{"but not in part", func(s setup) { s.inGit(); s.MaxAge, s.MaxReplacements = day, 2 },
			"w1:overdue w2:overdue w3:overdue", "replaced together"},
		{"nor old before new", func(s setup) { s.inGit(); s.MaxAge, s.workers.Rollout.DeletesFirst = day, true },
			"w1:overdue w2:overdue w3:overdue", "--allow-delete-first"},
		{"the autoscaler's only Machine gets a successor first", func(s setup) {
			s.onlyWorker(cluster.KindMachineDeployment)
		}, "w1:rollout-after#1", ""},
		{"the last available Machine never goes first", func(s setup) { s.onlyWorker(cluster.KindMachineSet) },
			"w1:overdue", "last available"},
		{"the endpoint's Machine stays, and holds the younger", func(s setup) {
			s.MaxAge, s.Groups, s.plane.Machines[0].HoldsEndpoint = 15*day, s.Groups[:1], true
		}, "cp1:overdue cp2:overdue", "API endpoint"},
		{"unless its provider reattaches that", func(s setup) {
			s.plane.Machines[0].HoldsEndpoint, s.plane.Machines[0].EndpointReattaches = true, true
		}, plane + " " + workers, ""},
		{"a refused machine leaves the limit to the next", func(s setup) {
			s.MaxReplacements = 1
			s.Refused = map[rollout.Attempt]string{{Action: rollout.Replace, Machine: "cp1"}: "no way"}
		}, "cp1:overdue w1:surge#1 w2:defer", "no way"},
		{"a host whose swap is refused is renewed", func(s setup) { s.refuse(rollout.Replace) },
			"cp1:renew", "replace fails"},
		{"unless that is refused too", func(s setup) { s.refuse(rollout.Replace, rollout.Renew) },
			"cp1:overdue", "renew fails"},
		{"a moved worker is as old as its Node", func(s setup) {
			s.workers.Machines[2].NodeCreated = now().Add(-300 * day)
		}, plane + " w1:surge#3 w2:surge#4 w3:surge#2", ""},
		{"a moved control plane rolls in the order of its objects", func(s setup) {
			*s.plane, s.Groups, s.CertsWithin = group(cluster.KindControlPlane, "cp", 3, 2, 1), s.Groups[:1], 30*day
			for i, age := range []time.Duration{100, 300, 20} {
				s.plane.Machines[i].NodeCreated = now().Add(-age * day)
			}
		}, "cp1:rollout-after#1 cp2:rollout-after#2", ""},
		{"certificates", func(s setup) { s.MaxAge, s.CertsWithin = 0, 330*day }, plane, "certificates expire on"},
		{
			"a margin longer than their life", func(s setup) { s.CertsWithin, s.Groups = 365*day, s.Groups[:1] },
			"cp1:invalid cp2:invalid cp3:invalid", "would be due as well",
		},
		{"a named young worker", func(s setup) { s.Nodes = []string{"w3"} }, "w3:surge#1", ""},
		{
			"the dead one goes first", func(s setup) { s.Nodes = []string{"cp1", "cp3"}; s.down("cp3") },
			"cp1:rollout-after#2 cp3:delete-first#1", "",
		},
		{
			"not beside another that is dead",
			func(s setup) { s.Nodes = []string{"cp3"}; s.down("cp3"); s.down("cp2") }, "cp3:skip", "cp2: it is off",
		},
		{"never the only one", func(s setup) {
			*s.plane, s.Nodes = group(cluster.KindControlPlane, "cp", 9), []string{"cp1"}
			s.down("cp1")
		}, "cp1:skip", "last one"},
		{"one that was not seen is not dead", func(s setup) {
			s.Nodes = []string{"cp3"}
			s.down("cp3")
			s.Blockers[0].Severity = health.SeverityUnknown
		}, "cp3:skip", ""},
		{"a host is swapped", func(s setup) { s.hosts(); s.Spares = 1 }, "cp1:swap#1", ""},
		{"with no spare it is overdue", func(s setup) { s.hosts() }, "cp1:overdue", "no spare host"},
		{
			"an unhealthy cluster's certificates are renewed",
			func(s setup) { s.hosts(); s.CertsWithin = 350 * day; s.down("cp3") }, "cp1:renew cp2:renew", "",
		},
		{
			"an interrupted renewal is finished",
			func(s setup) { s.hosts(); s.MaxAge, s.plane.Machines[2].Renewing = 0, true }, "cp3:renew", "interrupted",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			policy := rollout.Policy{MaxAge: 30 * day}
			machines := rollout.ClusterMachines{
				Groups: []cluster.Group{
					group(cluster.KindControlPlane, "cp", 40, 20, 10),
					group(cluster.KindMachineDeployment, "w", 50, 35, 5),
				},
			}
			test.change(setup{&policy, &machines, &machines.Groups[0], &machines.Groups[1]})
			got, reasons := brief(rollout.Decide([]rollout.ClusterMachines{machines}, policy, now()))
			if got != test.want || !strings.Contains(reasons, test.reason) {
				t.Errorf("got  %s\nwant %s, for %q\n%s", got, test.want, test.reason, reasons)
			}
		})
	}
}

func randomGroups(random *rand.Rand) []cluster.Group {
	var groups []cluster.Group
	for i, kind := range []string{cluster.KindControlPlane, cluster.KindMachineDeployment, cluster.KindMachineSet} {
		ages := make([]int, 1+random.IntN(6))
		for i := range ages {
			ages[i] = random.IntN(8)
		}
		slices.SortFunc(ages, func(a, b int) int { return b - a })
		g := group(kind, fmt.Sprint("g", i, "-"), ages...)
		for i := range g.Machines {
			g.Machines[i].Available = random.IntN(8) > 0
			if random.IntN(8) == 0 {
				g.Machines[i].MaxAge, g.Machines[i].MaxAgeFrom = rollout.Never, "itself"
			}
		}
		groups = append(groups, g)
	}
	return groups
}

// checkSelected returns what is wrong with the selection of one machine of the group.
func checkSelected(v rollout.Verdict, g cluster.Group, all []rollout.Verdict, policy rollout.Policy) error {
	m := g.Machine(v.UID)
	if m.MaxAge != "" || now().Sub(m.Created) < policy.MaxAge {
		return fmt.Errorf("%s is not due", v.Machine)
	}
	unavailable := 0
	for _, other := range all {
		if other.Group != v.Group {
			continue
		}
		outlasts := !other.Selected() || other.Batch > v.Batch
		if v.ControlPlane && outlasts && !other.Created.After(v.Created) {
			return fmt.Errorf("the time that selects %s selects %s too", v.Machine, other.Machine)
		}
		if other.Batch == v.Batch || outlasts && !g.Machine(other.UID).Available {
			unavailable++
		}
	}
	if !v.ControlPlane && unavailable > policy.MaxInFlight {
		return fmt.Errorf("batch %d exceeds the budget", v.Batch)
	}
	return nil
}

func TestNoYoungMachineGoesAndNoLimitIsPassed(t *testing.T) {
	replaced := 0
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		policy := rollout.Policy{MaxAge: 4 * day, MaxReplacements: random.IntN(5), MaxInFlight: 1 + random.IntN(3)}
		groups := randomGroups(random)
		verdicts := rollout.Decide([]rollout.ClusterMachines{{Groups: groups}}, policy, now())
		selected := 0
		for _, v := range verdicts {
			if !v.Selected() {
				continue
			}
			selected++
			g := groups[slices.IndexFunc(groups, func(g cluster.Group) bool { return g.Name == v.Group })]
			if err := checkSelected(v, g, verdicts, policy); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		replaced += selected
		if policy.MaxReplacements > 0 && selected > policy.MaxReplacements {
			t.Fatalf("seed %d: %d are replaced", seed, selected)
		}
	}
	if replaced < 3000 {
		t.Errorf("only %d were replaced, which proves little", replaced)
	}
}
