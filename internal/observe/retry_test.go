package observe

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestALateAnswerIsNoFault(t *testing.T) {
	for name, delay := range map[string]func(string, int) time.Duration{
		"a slow kubelet": taking(4*time.Second, "cp2 kubelet"),
		"a slow host":    taking(4*time.Second, "cp2 kubelet", "cp2 apiserver"),
		"slow pods":      taking(4*time.Second, "pods"),
		"slow Leases":    taking(4*time.Second, "leases", "readyz"),
		"one lost answer": func(name string, nth int) time.Duration {
			if name == "cp2 kubelet" && nth == 1 {
				return never
			}
			return 0
		},
		"everything is slow, and one is slower": func(name string, nth int) time.Duration {
			return 2*time.Second + taking(5*time.Second, "cp2 kubelet")(name, nth)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := (&mockAPI{delay: delay}).observer(t).Observe(t.Context(), Options{})
			node := s.Node("cp2")
			if errorsIn(s) != "" || len(s.ReadErrors) > 0 || !node.Kubelet.OK() || !node.APIServer.Probe.OK() {
				t.Errorf("%s: errors %q, read errors %+v, cp2 %+v", name, errorsIn(s), s.ReadErrors, node)
			}
		})
	}
}

func TestSilenceIsAFaultOnceItIsConfirmed(t *testing.T) {
	off := taking(never, "cp2 kubelet", "cp2 apiserver", "cp2 port")
	firewalled := taking(never, "cp2 kubelet", "cp2 apiserver", "cp2 port", "cp3 port")
	for name, test := range map[string]struct {
		api   *mockAPI
		want  string
		after time.Duration
	}{
		"by a peer":         {&mockAPI{delay: off}, "node.down@cp2", 3 * time.Second},
		"by its Node":       {&mockAPI{delay: firewalled, notReady: "cp2"}, "node.down@cp2", 3 * time.Second},
		"twice, firewalled": {&mockAPI{delay: firewalled}, "node.down@cp2", 9 * time.Second},
		"twice, a process":  {&mockAPI{delay: taking(never, "cp2 kubelet")}, "kubelet.down@cp2", 9 * time.Second},
		"twice, etcd":       {&mockAPI{delay: taking(never, "leases", "readyz")}, "api.endpoint@api", 9 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			observer := test.api.observer(t)
			// What is confirmed is not tried twice again, or each step of a repair would wait for it.
			for _, after := range []time.Duration{test.after, 2 * clients.DefaultTimeout} {
				began := time.Now()
				got := errorsIn(observer.Observe(t.Context(), Options{}))
				if got != test.want || time.Since(began) > after {
					t.Errorf("%s: %q after %s, want %q within %s", name, got, time.Since(began), test.want, after)
				}
			}
		})
	}
}

func TestAHostThatIsOffHoldsNoLaterObservationUpAndIsSeenToReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var isBack atomic.Bool
		api := &mockAPI{delay: func(name string, nth int) time.Duration {
			if isBack.Load() {
				return taking(2*time.Second, "cp2 apiserver")(name, nth)
			}
			return taking(never, "cp2 kubelet", "cp2 apiserver", "cp2 port")(name, nth)
		}}
		observer := api.observer(t)
		observer.Observe(t.Context(), Options{})
		began := time.Now()
		got := errorsIn(observer.Observe(t.Context(), Options{}))
		if got != "node.down@cp2" || time.Since(began) > time.Second {
			t.Errorf("%q after %s", got, time.Since(began))
		}
		isBack.Store(true)
		s := observer.Observe(t.Context(), Options{})
		if errorsIn(s) != "" || !s.Node("cp2").APIServer.Probe.OK() {
			t.Errorf("once it is back, and slow: %q, %+v", errorsIn(s), s.Node("cp2"))
		}
	})
}

// On the host's own network, "no route" comes only once ARP has given up.
func TestAHostWithNoRouteHoldsNoLaterObservationUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &mockAPI{unrouted: "cp2", delay: taking(2*time.Second, "cp2 kubelet", "cp2 apiserver", "cp2 port")}
		observer := api.observer(t)
		observer.Observe(t.Context(), Options{})
		for range 3 {
			began := time.Now()
			got := errorsIn(observer.Observe(t.Context(), Options{}))
			if got != "node.down@cp2" || time.Since(began) > time.Second {
				t.Errorf("%q after %s", got, time.Since(began))
			}
		}
	})
}

func TestADeadHostGetsNoSecondTryWhenAnotherDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &mockAPI{garbled: "cp2 apiserver", delay: func(name string, nth int) time.Duration {
			if strings.HasPrefix(name, "cp2") || name == "cp1 kubelet" && nth == 1 {
				return never
			}
			return 0
		}}
		began := time.Now()
		got := errorsIn(api.observer(t).Observe(t.Context(), Options{}))
		if got != "node.down@cp2" || time.Since(began) > 2*clients.DefaultTimeout {
			t.Errorf("%q after %s", got, time.Since(began))
		}
	})
}

func TestSilenceThatCannotBeConfirmedIsUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &mockAPI{delay: func(name string, nth int) time.Duration {
			if strings.HasPrefix(name, "cp") {
				return 4*time.Second + taking(never, "cp2 kubelet", "cp2 apiserver")(name, nth)
			}
			return 0
		}}
		s := api.observer(t).Observe(t.Context(), Options{})
		if errorsIn(s) != "" || s.Unreachable("cp2") || s.Node("cp2").Kubelet.Reason != cluster.ReasonTimeout {
			t.Errorf("errors %q; cp2: %+v", errorsIn(s), s.Node("cp2"))
		}
	})
}

func TestAFailedCheckOfEtcdCountsOnlyIfItLasts(t *testing.T) {
	for lasts, wantErrors := range map[time.Duration]bool{2 * time.Second: false, never: true} {
		synctest.Test(t, func(t *testing.T) {
			s := (&mockAPI{etcdCheckFails: lasts}).observer(t).Observe(t.Context(), Options{})
			got := errorsIn(s)
			if strings.Contains(got, "apiserver.readyz@cp1") != wantErrors || got != "" && !wantErrors {
				t.Errorf("for %s: errors %q", lasts, got)
			}
		})
	}
}

func TestAListThatHangsIsNoFaultOfEtcd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &mockAPI{delay: taking(never, "pods")}
		s := api.observer(t).Observe(t.Context(), Options{})
		if errorsIn(s) != "" || !s.API.Answer.OK() || s.Observed(cluster.SourcePods) || api.count("pods") != 2 {
			t.Errorf("errors %q, API %+v, read errors %+v, %d lists", errorsIn(s), s.API.Answer, s.ReadErrors,
				api.count("pods"))
		}
	})
}

func TestConcurrentObserversRetryOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			all     sync.WaitGroup
			limiter = NewLimiter()
			crowded atomic.Int64
		)
		for i := range 8 {
			// cp2's kubelet is too slow for any deadline while another cluster's probe keeps it busy.
			api := &mockAPI{delay: func(name string, _ int) time.Duration {
				if name != "cp2 kubelet" {
					return 0
				}
				now := time.Now().UnixNano()
				if crowded.Swap(now+int64(time.Second)) > now {
					return never
				}
				return time.Second
			}}
			observer := api.observer(t)
			observer.Limiter = limiter
			all.Go(func() {
				s := observer.Observe(t.Context(), Options{})
				if errorsIn(s) != "" || !s.Node("cp2").Kubelet.OK() {
					t.Errorf("cluster %d: errors %q; kubelet %+v", i, errorsIn(s), s.Node("cp2").Kubelet)
				}
			})
		}
		all.Wait()
	})
}

func TestAFreshObservationListsFromTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &mockAPI{deleted: "cp3"}
		observer := api.observer(t)
		s := observer.Observe(t.Context(), Options{Fresh: true})
		if api.uncached > 0 || len(s.Nodes) != 2 || !s.Node("cp1").Cordoned {
			t.Errorf("%d lists from etcd; nodes: %+v", api.uncached, s.Nodes)
		}
	})
}

func TestOnlyTheFirstDenialIsCheckedWithAnotherAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := (&mockAPI{forbidden: 1}).observer(t).Observe(t.Context(), Options{})
		if len(s.Nodes) != 3 {
			t.Errorf("one apiserver's denial hid the Nodes: %+v", s.ReadErrors)
		}
		api := &mockAPI{forbidden: 100}
		observer := api.observer(t)
		for _, want := range []int{2, 3, 4} {
			s = observer.Observe(t.Context(), Options{})
			if s.Observed(cluster.SourceNodes) || api.count("nodes") != want {
				t.Errorf("%d lists so far, want %d; read errors: %+v", api.count("nodes"), want, s.ReadErrors)
			}
		}
	})
}

func TestAnAttemptThatWillBeRepeatedDoesNotWaitForItsThoroughProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		api := &mockAPI{delay: func(name string, nth int) time.Duration {
			if name == "secrets" && time.Since(began) <= clients.DefaultTimeout {
				return never
			}
			return taking(never, "cp2 kubelet")(name, nth)
		}}
		s := api.observer(t).Observe(t.Context(), Options{Thorough: true})
		if errorsIn(s) != "kubelet.down@cp2" || time.Since(began) > 3*clients.DefaultTimeout {
			t.Errorf("%q after %s", errorsIn(s), time.Since(began))
		}
		if len(s.Serving.APIServers) == 0 || !s.Serving.APIServers[0].Reads["secrets"].OK() {
			t.Errorf("the last attempt was not thorough: %+v", s.Serving.APIServers)
		}
	})
}
