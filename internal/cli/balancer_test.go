package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
)

// Each annotation alone is refused before a client exists, so nothing is contacted.
func TestWhichAnnotationsNeedTrust(t *testing.T) {
	t.Setenv("OS_CLOUD", "")
	t.Setenv("OS_AUTH_URL", "")
	for annotation, needsTrust := range map[string]bool{
		"lb=haproxy": true, "lb-config=haproxy.cfg": true, "lb-backend=other": true, "lb-id=other": true,
		"lb=none": false,
	} {
		name, value, _ := strings.Cut(annotation, "=")
		c := &capi.Cluster{Namespace: "team", Name: "wl", Annotations: map[string]string{settingPrefix + name: value}}
		found, _, err := (&app{}).addConnectionFlags(&cobra.Command{}).newSession().findBalancer(t.Context(), c)
		refused := err != nil && strings.Contains(err.Error(), "--lb-trust")
		if refused != needsTrust || found != nil {
			t.Errorf("%s: %v, %v", annotation, found, err)
		}
	}
}
