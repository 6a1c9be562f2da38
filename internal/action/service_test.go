package action

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAnAddressThatReturnsToTheServiceIsSeenAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		// The address is listed for so long after its removal.
		listedFor time.Duration
		// The result must come between these times.
		earliest, latest time.Duration
	}{
		"it stays out":             {0, proxySyncTime, proxySyncTime + servicePollTime},
		"it is back for good":      {time.Hour, 0, servicePollTime},
		"it is back for some time": {2 * time.Second, 0, servicePollTime},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			listed, err := listedWithin(t.Context(), proxySyncTime, func() (bool, error) {
				return time.Since(began) < c.listedFor, nil
			})
			took := time.Since(began)
			if err != nil || listed != (c.listedFor > 0) || took < c.earliest || took > c.latest {
				t.Errorf("%s: listed is %t after %s, with %v", name, listed, took, err)
			}
		})
	}
}
