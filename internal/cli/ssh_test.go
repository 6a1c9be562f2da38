//go:build linux

package cli_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
)

// TestSSHScripts gives each script a real sshd, and an API whose Node cp1 has that sshd's address.
func TestSSHScripts(t *testing.T) {
	sshd := sshtest.Start(t)
	const nodes = `{"apiVersion": "v1", "kind": "NodeList", "items": [{
		"metadata": {"name": "cp1", "labels": {"node-role.kubernetes.io/control-plane": ""}},
		"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}]}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/nodes") {
			fakeAPI("managed")(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, nodes)
	}))
	t.Cleanup(server.Close)
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/ssh",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "api": api},
		Setup: func(env *testscript.Env) error {
			const kubeconfig = "{current-context: c, contexts: [{name: c, context: {cluster: c}}], " +
				"clusters: [{name: c, cluster: {server: %q}}]}"
			sshtest.Write(t, env.WorkDir+"/kubeconfig", fmt.Sprintf("---\n"+kubeconfig, server.URL))
			sshtest.Write(t, env.WorkDir+"/ssh_config", fmt.Sprintf("Port %d\n", sshd.Port))
			env.Setenv("KUBECONFIG", env.WorkDir+"/kubeconfig")
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("KEY", sshd.KeyFile)
			env.Setenv("PORT", fmt.Sprint(sshd.Port))
			return nil
		},
	})
}
