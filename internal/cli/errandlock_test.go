package cli

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func TestOnlyAnAPIThatIsSeenToBeDownExcusesTheLock(t *testing.T) {
	everyAPIServer := func(state cluster.State) func(*cluster.Snapshot) {
		return func(s *cluster.Snapshot) {
			s.API.Answer.State, s.API.Readyz.State = state, state
			for i := range s.Nodes {
				s.Nodes[i].APIServer.Probe.State = state
			}
		}
	}
	expired := func(s *cluster.Snapshot) {
		everyAPIServer(cluster.Unknown)(s)
		s.Nodes[0].Certificates[0].NotAfter = s.Time.Add(-time.Hour)
	}
	healthy, silent, refused := everyAPIServer(cluster.OK), everyAPIServer(cluster.NoResponse), everyAPIServer(cluster.Refused)
	for name, test := range map[string]struct {
		standing standing
		code     int
		edit     func(*cluster.Snapshot)
		starts   bool
	}{
		"a denial":              {errand, http.StatusForbidden, healthy, false},
		"a timeout":             {errand, http.StatusGatewayTimeout, healthy, false},
		"nothing but timeouts":  {errand, http.StatusGatewayTimeout, silent, false},
		"no apiserver runs":     {errand, http.StatusBadGateway, refused, true},
		"a certificate expired": {errand, http.StatusBadGateway, expired, true},
		"a repair is denied":    {repair, http.StatusForbidden, healthy, true},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(test.code)
			}))
			defer server.Close()
			api, err := kube.New(&rest.Config{Host: server.URL})
			if err != nil {
				t.Fatal(err)
			}
			defer api.Close()
			op := &operation{standing: test.standing, session: &session{
				access: &access{app: &app{Terminal: ui.Terminal{Err: io.Discard}}},
				Set:    &clients.Set{API: api},
			}}
			s := scenario.Build("stacked 3", "inventory").Snapshot()
			test.edit(s)
			_, err = op.errandLock(t.Context(), s)
			if test.starts && err != nil || !test.starts && !errors.As(err, new(*health.Refusal)) {
				t.Errorf("error %v", err)
			}
		})
	}
}
