package health_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func shapes() [][]string {
	return [][]string{
		{"stacked 1"}, {"stacked 3"}, {"stacked 5", "inventory"}, {"capi 3"}, {"capi 5"}, {"capi 2 3"},
		{"external 3 3", "inventory"}, {"etcd 3"},
	}
}

// forFaultyClusters stops at the first failure, since one cause would fail hundreds of cases.
func forFaultyClusters(t *testing.T, check func(c *scenario.Cluster, unhealthy []string, random *rand.Rand) error) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		for _, shape := range shapes() {
			c := scenario.Build(shape...)
			faults, unhealthy := c.RandomFaults(random, 1+random.IntN(3))
			if err := check(c.Apply(faults...), unhealthy, random); err != nil {
				t.Fatalf("%q: %v", append(shape, faults...), err)
			}
		}
	}
}

func TestAFaultIsNoticedAndNoHealthyHostIsBlamed(t *testing.T) {
	forFaultyClusters(t, func(c *scenario.Cluster, unhealthy []string, _ *rand.Rand) error {
		report := health.Evaluate(c.Snapshot(), health.Options{})
		if report.Status == health.Healthy {
			return fmt.Errorf("it is %s", report.Status)
		}
		for _, f := range report.Findings {
			if f.Severity == health.SeverityError && c.Host(f.Subject) != nil &&
				!slices.Contains(unhealthy, f.Subject) {
				return fmt.Errorf("a healthy host is blamed: %+v", f)
			}
		}
		return nil
	})
}

func TestOrderDoesNotChangeTheVerdict(t *testing.T) {
	verdict := func(s *cluster.Snapshot) []string {
		report := health.Evaluate(s, health.Options{})
		facts := []string{fmt.Sprint(report.Status, report.FaultTolerance)}
		for _, f := range report.Findings {
			facts = append(facts, fmt.Sprint(f.Severity, " ", f.Check, " ", f.Subject))
		}
		return slices.Sorted(slices.Values(facts))
	}
	forFaultyClusters(t, func(c *scenario.Cluster, _ []string, random *rand.Rand) error {
		s := c.Snapshot()
		shuffle(random, s.Nodes)
		shuffle(random, s.Hosts)
		shuffle(random, s.Etcd.Endpoints)
		got, want := verdict(s), verdict(c.Snapshot())
		if !slices.Equal(got, want) {
			return fmt.Errorf("shuffled it gives %q, and in order %q", got, want)
		}
		return nil
	})
}

func shuffle[T any](random *rand.Rand, list []T) {
	random.Shuffle(len(list), func(i, e int) { list[i], list[e] = list[e], list[i] })
}

func results(s *cluster.Snapshot) map[string]*cluster.ProbeResult {
	all := map[string]*cluster.ProbeResult{}
	if s.API != nil {
		all["api"] = &s.API.Answer
	}
	for i := range s.Nodes {
		n := &s.Nodes[i]
		all[n.Name+" kubelet"], all[n.Name+" apiserver"] = &n.Kubelet, &n.APIServer.Probe
		all[n.Name+" scheduler"], all[n.Name+" controller-manager"] = &n.Scheduler.Probe, &n.ControllerManager.Probe
	}
	for i := range s.Etcd.Endpoints {
		ep := &s.Etcd.Endpoints[i]
		all[ep.Name()+" status"], all[ep.Name()+" quorum"] = &ep.Answer, &ep.Quorum
	}
	for i := range s.Hosts {
		all[s.Hosts[i].Name+" ssh"] = &s.Hosts[i].SSH
	}
	return all
}

func TestNoBadAnswerAddsUpToHealthy(t *testing.T) {
	for _, shape := range shapes() {
		c := scenario.Build(shape...)
		for probe := range results(c.Snapshot()) {
			for _, bad := range []cluster.ProbeResult{
				{}, {Denied: "get nodes/proxy"}, {State: cluster.NoResponse}, {State: cluster.Refused},
				{State: cluster.Failed},
			} {
				s := c.Snapshot()
				*results(s)[probe] = bad
				if health.Evaluate(s, health.Options{}).Status == health.Healthy {
					t.Errorf("%q is Healthy although %s gave %+v", shape, probe, bad)
				}
			}
		}
	}
}

func TestAnEtcdThatWasNotSeenIsUnknown(t *testing.T) {
	for name, s := range map[string]*cluster.Snapshot{
		"nothing at all":   {},
		"beside a warning": scenario.Build("external 2 3", "no-endpoints", "pressure cp1").Snapshot(),
		"another etcd answered": scenario.Build("external 2 3",
			"etcd-servers cp1 https://10.9.0.1:2379 https://10.9.0.2:2379",
			"etcd-servers cp2 https://10.9.0.1:2379 https://10.9.0.2:2379").Snapshot(),
	} {
		report := health.Evaluate(s, health.Options{})
		if report.Status != health.Unknown {
			t.Errorf("%s: %s, want Unknown; findings: %+v", name, report.Status, report.Findings)
		}
	}
}
