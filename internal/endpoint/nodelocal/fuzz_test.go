package nodelocal

import (
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
)

func FuzzAnEditLeavesNothingToEdit(f *testing.F) {
	f.Add("upstream kube_apiserver {\n server 10.0.0.1:6443; # one\r\n server 10.0.0.12:6443 backup;\n}\n")
	f.Add("upstream api{server \"one.example:6443\" max_fails=2;}")
	f.Add("backend kube_api_backend\n  server cp1 10.0.0.1:6443 check id 1\nbackend web\n  server a [::1]:443")
	f.Add("backend kube_api_backend server 0 0")
	f.Fuzz(func(t *testing.T, text string) {
		for _, program := range []proxy.Program{proxy.Nginx, proxy.HAProxy} {
			edited, _, err := configOf(program, text).edit(swap())
			if err != nil {
				continue
			}
			again, _, err := configOf(program, edited).edit(swap())
			if err != nil || again != edited {
				t.Errorf("%s: %q became %q, and then %q: %v", program, text, edited, again, err)
			}
		}
	})
}
