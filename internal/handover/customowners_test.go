package handover

import (
	"net/http"
	"testing"
)

func TestACustomOwnersLastAnswerOutlastsAnOutage(t *testing.T) {
	o, _ := strimzi(t)
	owners := &CustomOwners{}
	policy := func() string {
		t.Helper()
		pool, err := owners.Get(t.Context(), o.api, "KafkaNodePool.v1.kafka.strimzi.io", "shop", "a")
		o.must(err)
		for key, known := range owners.known {
			known.read = known.read.Add(-ownerTTL)
			owners.known[key] = known
		}
		return optInOf(pool)
	}
	policy()
	o.refuses["kafkanodepools"] = http.StatusServiceUnavailable
	got := policy()
	if got != "kafka" {
		t.Errorf("during the outage the policy is %q", got)
	}
	clear(o.refuses)
	o.objects["kafkanodepools/a"].SetAnnotations(nil)
	got = policy()
	if got != "" {
		t.Errorf("after opting out the policy is %q", got)
	}
}
