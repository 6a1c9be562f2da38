package haproxy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func describe(m *cluster.Monitor) string {
	if m == nil {
		return "none"
	}
	return strings.TrimSpace(fmt.Sprintf("%s every %s within %s, %d up %d down %s %s",
		m.Type, m.Delay, m.Timeout, m.MaxRetries, m.MaxRetriesDown, m.URLPath, m.ExpectedCodes))
}

func TestMonitor(t *testing.T) {
	const (
		api    = "backend api\n server a 192.0.2.1:6443"
		stock  = " every 2s within 2s, 2 up 3 down"
		readyz = "defaults\n option httpchk GET /readyz\n"
	)
	for name, c := range map[string]struct{ text, want string }{
		"unchecked": {readyz + api, "none"},
		"bare":      {api + " check", "TCP" + stock},
		"timings": {
			"defaults\n timeout check 1d\n" + api + " check inter 500 rise 1 fall 5",
			"TCP every 500ms within 24h0m0s, 1 up 5 down",
		},
		"a handshake":         {api + " check check-ssl", "TLS" + stock},
		"another protocol":    {api + " check\n option ssl-hello-chk", "ssl-hello-chk" + stock},
		"tcp-check, no rules": {readyz + api + " check\n option tcp-check", "TCP" + stock},
		"plain HTTP":          {api + " check\n option httpchk /healthz", "HTTP" + stock + " /healthz 200-399"},
		"inherited":           {readyz + api + " check check-ssl", "HTTPS" + stock + " /readyz 200-399"},
		"rules": {
			api + " check\n option httpchk\n http-check connect ssl\n" +
				" http-check send meth GET uri /livez\n http-check expect status 200",
			"HTTPS" + stock + " /livez 200",
		},
		"a negated status": {
			api + " check ssl\n option httpchk\n http-check expect ! status 500",
			"HTTPS" + stock + " /",
		},
		"own rules win": {
			readyz + " http-check expect status 200\n" + api +
				" check check-ssl\n http-check send meth GET uri /livez",
			"HTTPS" + stock + " /livez 200-399",
		},
		"a setting is no rule": {
			readyz + api + " check check-ssl\n http-check disable-on-404",
			"HTTPS" + stock + " /readyz 200-399",
		},
	} {
		expect(t, name, describe(apiBackend(t, c.text).monitor()), c.want)
	}
}

func TestSetMonitorReadsBackAndRepeats(t *testing.T) {
	tcp := cluster.Monitor{
		Type:           "TCP",
		Delay:          3 * time.Second,
		Timeout:        1500 * time.Millisecond,
		MaxRetries:     4,
		MaxRetriesDown: 5,
	}
	https := tcp
	https.Type, https.URLPath, https.ExpectedCodes = "HTTPS", `/readyz?a='#'`, "200-299"
	for _, text := range []string{
		sample,
		"backend api",
		"backend api\n option httpchk\n http-check expect status 401\n" +
			" server a 192.0.2.1:6443 no-check inter 9s\n default-server rise 9\n server b 192.0.2.2:6443\n",
		"defaults\n option httpchk GET /\n timeout check 9s\n default-server check-ssl\n" +
			"listen api\n server a 192.0.2.1:6443 check\n",
	} {
		for _, m := range []cluster.Monitor{tcp, https} {
			b := apiBackend(t, text)
			b.setMonitor(m)
			once := b.file()
			b = apiBackend(t, once)
			expect(t, once, describe(b.monitor()), describe(&m))
			b.setMonitor(m)
			expect(t, "a second time", b.file(), once)
		}
	}
}

func TestSetMonitorKeepsVerification(t *testing.T) {
	for options, loosens := range map[string]bool{"": true, "ssl": false, "ca-file /etc/ca.pem": false} {
		b := apiBackend(t, "backend api\n server a 192.0.2.1:6443 "+options)
		b.setMonitor(cluster.Monitor{Type: "HTTPS", URLPath: "/readyz", ExpectedCodes: "200"})
		if strings.Contains(b.file(), "verify none") != loosens {
			t.Errorf("with %q:\n%s", options, b.file())
		}
	}
}
