//go:build e2e && linux

package balancer_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/execlb"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/lbconformance"
)

func TestNginxExample(t *testing.T) {
	t.Parallel()
	need(t, "/usr/bin/jq")
	need(t, "/usr/lib/nginx/modules/ngx_stream_module.so", "/usr/sbin/nginx")
	dir := t.TempDir()
	setenv(t, "LB_UPSTREAM_FILE", dir+"/list")
	setenv(t, "LB_NGINX_CONF", dir+"/conf")
	must(t, os.WriteFile(dir+"/list", []byte("server 192.0.2.1:6443; # cp1\n"), 0o600))
	must(t, os.WriteFile(dir+"/conf", fmt.Appendf(nil, `load_module /usr/lib/nginx/modules/ngx_stream_module.so;
pid %[1]s/pid; error_log %[1]s/log; events {}
stream { upstream api { include %[1]s/list; } server { listen unix:%[1]s/in; proxy_pass api; } }`, dir), 0o600))
	start(t, "nginx", "-c", dir+"/conf", "-g", "daemon off;")
	eventually(t, "nginx", func() bool { _, err := os.Stat(dir + "/pid"); return err == nil })
	lbconformance.Run(t, func(t *testing.T) lbconformance.Subject {
		b, err := execlb.New("../../examples/lb-exec/nginx-upstream")
		must(t, err)
		return lbconformance.Subject{Balancer: b, Spare: unprobed(), FixedMonitor: true}
	})
}
