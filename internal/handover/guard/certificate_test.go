package guard

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestACertificateIsTrustedBeforeItIsServedAndAfter(t *testing.T) {
	var data map[string][]byte
	began := time.Now()
	step := func(later time.Duration, trusted bool, want ...string) (served string) {
		t.Helper()
		var err error
		if data, err = rotate(data, "guard.ns.svc", began.Add(later), trusted); err != nil {
			t.Fatal(err)
		}
		diff := cmp.Diff(append(want, "tls.crt", "tls.key"), slices.Sorted(maps.Keys(data)))
		if diff != "" {
			t.Fatal(diff)
		}
		return string(data["tls.crt"])
	}
	const late = certificateLifetime * 3 / 4
	next := []string{nextCert, nextKey, nextSince}
	first := step(0, true)
	for i, served := range []string{
		step(certificateLifetime/2, true),
		step(late, true, next...),
		step(late+time.Minute, true, next...),
		step(late+time.Hour, false, next...),
	} {
		if served != first {
			t.Fatalf("it changed too early, in step %d", i)
		}
	}
	second := string(data[nextCert])
	if step(late+time.Hour, true, previousCert) != second || string(data[previousCert]) != first {
		t.Fatal("the successor is not served, or its predecessor not kept")
	}
	if step(2*certificateLifetime, true) == second {
		t.Fatal("one that has expired is still served")
	}
}
