package guard

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/alerttest"
)

func TestTheAlertsNameOnlyMetricsThatAreEmitted(t *testing.T) {
	m := newMetrics()
	m.handovers.WithLabelValues("failed").Inc()
	m.uncovered.WithLabelValues("shop").Set(1)
	page := httptest.NewRecorder()
	m.handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	rules := alerttest.Rules(t, "../../../deploy/alerts/rules.yaml")
	alerttest.Emitted(t, rules["kubectl-cp-guard"], page.Body.String())
}
