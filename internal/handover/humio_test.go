package handover

import (
	"strings"
	"testing"
	"time"
)

// humioSteps returns a fake with the nodes of [threePods], and a function that takes a step a minute into the eviction.
func humioSteps(t *testing.T) (*logScale, func(phase Phase, want string)) {
	policy, err := ParsePolicy(header + "humio: {token: {secret: s, key: k}}")
	if err != nil {
		t.Fatal(err)
	}
	l := &logScale{nodes: map[int]*logScaleNode{
		1: {pod: "pod-a", alive: true, segments: 2, cached: 2},
		2: {pod: "pod-b", alive: true},
	}}
	now := time.Now()
	app := (&workload{policy: policy}).application(l, &State{Since: now.Add(-time.Minute)}, now)
	return l, func(phase Phase, want string) {
		t.Helper()
		err := app.run(t.Context(), phase, threePods())
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Fatalf("%s: %v, want %q", phase, err, want)
		}
	}
}

func TestHumioIsSafeDespiteADeadNodeThatHoldsNothing(t *testing.T) {
	l, expect := humioSteps(t)
	l.nodes[7] = &logScaleNode{pod: "pod-a"}
	expect(Safe, "")
	app := appOf(&Policy{Humio: &Humio{Endpoint: Endpoint{Token: &SecretKey{}}}}, l)
	id, err := app.identify(t.Context(), threePods())
	if id != "1" {
		t.Errorf("the ID is %q, %v", id, err)
	}
	l.nodes[7].cached = 1
	expect(Safe, "node 7 has data that exists nowhere else, and is not available")
	l.nodes[7].cached, l.underReplicated = 0, 5
	expect(Safe, "5 bytes are under-replicated")
}

func TestHumioForcesARefreshOnlyOnceTheCacheIsClear(t *testing.T) {
	l, expect := humioSteps(t)
	expect(Transferred, "not being evicted")
	expect(Transfer, "")
	expect(Transferred, "exists nowhere else")
	if l.refreshes > 0 {
		t.Error("it forced a refresh while the cache still showed data")
	}
	l.nodes[1].cached = 0
	expect(Transferred, "exists nowhere else")
	l.nodes[1].cached, l.nodes[1].segments = 0, 0
	expect(Transferred, "")
}

func TestHumioTakesAFailedRefreshForNoAnswer(t *testing.T) {
	l, expect := humioSteps(t)
	l.nodes[1].cached, l.refreshTimesOut = 0, true
	expect(Transfer, "")
	expect(Transferred, "could not be refreshed")
}

func TestHumioWithNoRefreshNeedsFiguresNewerThanTheEviction(t *testing.T) {
	l, expect := humioSteps(t)
	l.nodes[1].cached, l.noRefresh, l.cacheAge = 0, true, 90
	expect(Transfer, "")
	expect(Transferred, "older than its eviction")
	l.cacheAge = 5
	expect(Transferred, "exists nowhere else")
	l.nodes[1].segments = 0
	expect(Transferred, "")
}

func TestHumioUnregistersADeadNodeAndChecksThatItWent(t *testing.T) {
	l, expect := humioSteps(t)
	expect(Unregister, "still counts as alive")
	l.nodes[1].alive = false
	expect(Unregister, "still registered")
	l.nodes[1].segments = 0
	expect(Unregister, "")
	expect(Unregister, "")
	if l.nodes[1] != nil {
		t.Error("it is still registered")
	}
}
